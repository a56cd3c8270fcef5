"""Weights in the files of NumPy, safetensors and PyTorch. No code in a file is ever run."""

import base64
import pickle
import zipfile
import zlib
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError

import numpy as np

from ...errors import CaffeError
from ...files import StrPath
from ..binary import unreadable
from .keyed import Arrays, to_flat

# What NumPy lets out for a damaged array, whose header it parses as Python.
NPY_FAULTS = ValueError, TypeError, EOFError, OverflowError, SyntaxError, TokenError

_SKELETON = "__caffe__"


def read_npz(path: StrPath) -> tuple[Arrays, bytes]:
    try:
        with Path(path).open("rb") as file:
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
            arrays = {key: np.asarray(archive[key]) for key in archive}
    except (*NPY_FAULTS, OSError, RuntimeError, zipfile.BadZipFile, zlib.error):
        raise unreadable(path, ".npz file of numbers") from None
    return arrays, arrays.pop(_SKELETON, np.empty(0)).tobytes()


def write_npz(path: StrPath, arrays: Arrays, skeleton: bytes) -> None:
    with Path(path).open("wb") as file:
        np.savez(file, **arrays, **{_SKELETON: np.frombuffer(skeleton, np.uint8)})  # type: ignore[arg-type]


def read_safetensors(path: StrPath) -> tuple[Arrays, bytes]:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as file:
            keys, metadata = file.keys(), file.metadata() or {}
            skeleton = base64.b64decode(metadata.get(_SKELETON, ""))
            if all(file.get_slice(key).get_dtype() != "BF16" for key in keys):
                return {key: file.get_tensor(key) for key in keys}, skeleton
        with safe_open(path, "torch") as file:  # NumPy has no bfloat16
            return {key: file.get_tensor(key).float().numpy() for key in keys}, skeleton
    except (SafetensorError, ValueError, TypeError, AttributeError):
        raise unreadable(path, "safetensors file") from None


def write_safetensors(path: StrPath, arrays: Arrays, skeleton: bytes) -> None:
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    Path(path).touch()
    mode = Path(path).stat().st_mode  # which the library would narrow to the owner
    try:
        save_file(arrays, path, {_SKELETON: base64.b64encode(skeleton).decode()})
    except SafetensorError as error:
        raise CaffeError(f"cannot write {path}: {error}") from None
    Path(path).chmod(mode)


def read_pt(path: StrPath) -> tuple[Arrays, bytes]:
    import torch

    from .pickled import load_inert, module_weights

    try:
        if weights := module_weights(state := load_inert(path), path):
            return to_flat(weights)
        skeleton = base64.b64decode(getattr(state, "_metadata", {}).get(_SKELETON, ""))
    except CaffeError:
        raise
    except pickle.UnpicklingError:
        cause = "it is damaged, or holds pickled objects that could run code"
        raise CaffeError(f"{path}: {cause}; save a state_dict() instead") from None
    except Exception:  # torch lets out whatever a damaged file leads to
        raise unreadable(path, "PyTorch state dict or module") from None
    state = state.get("state_dict", state) if isinstance(state, Mapping) else state
    if not isinstance(state, Mapping) or not all(
        torch.is_tensor(x)
        and x.layout is torch.strided
        and not (x.is_meta or x.is_quantized or x.is_complex())
        for x in state.values()
    ):
        raise CaffeError(
            f"{path}: it is not a state dict, with a plain tensor under each key, nor a module of "
            "to_torch's. Other pickled objects cannot be read"
        )
    arrays, storages = {}, set()
    for key, tensor in state.items():
        tied = (storage := tensor.untyped_storage().data_ptr()) in storages
        arrays[str(key)] = tensor.detach().to(torch.float32, copy=tied).numpy()
        storages.add(storage)
    return arrays, skeleton


def write_pt(path: StrPath, arrays: Arrays, skeleton: bytes) -> None:
    import torch

    state = OrderedDict((key, torch.from_numpy(array)) for key, array in arrays.items())
    # Where a module's state dict keeps its own notes, out of the way of the tensors.
    vars(state)["_metadata"] = {_SKELETON: base64.b64encode(skeleton).decode()}
    try:
        torch.save(state, path)
    except RuntimeError as error:
        raise CaffeError(f"cannot write {path}: {error}") from None


READERS = {".npz": read_npz, ".safetensors": read_safetensors, ".pt": read_pt, ".pth": read_pt}
WRITERS = {".npz": write_npz, ".safetensors": write_safetensors, ".pt": write_pt, ".pth": write_pt}
