"""The HDF5 forms of a caffemodel and a solverstate."""

import io
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from ...errors import CaffeError
from ...files import StrPath, read_bytes, write_atomically
from ..binary import array_to_blob, check_start, decoded, parse
from ..schema import SolverState
from .keyed import Groups, from_groups, to_groups
from .stored import Weights

_H5PY_FAULTS = OSError, KeyError, ValueError, TypeError, OverflowError, RuntimeError


def is_hdf5(path: StrPath) -> bool:
    return read_bytes(path, 8) == b"\x89HDF\r\n\x1a\n"


@contextmanager
def open_hdf5(path: StrPath, mode: str = "r") -> Iterator[Any]:
    import h5py  # slow to import

    try:
        with h5py.File(path, mode) as file:
            yield file
    except (*_H5PY_FAULTS, DecodeError) as error:
        if mode == "r":
            check_start(path)
        cause = "not the HDF5 file expected here, or a truncated download of it"
        raise CaffeError(f"{path}: {cause} ({error})") from None


def write_hdf5(path: StrPath, items: Iterable[tuple[str, np.ndarray | None]]) -> None:
    """Arrays by their path in the file. None makes an empty group."""
    import h5py

    with h5py.File(buffer := io.BytesIO(), "w") as file:
        for name, array in items:
            file.require_group(name) if array is None else file.create_dataset(name, data=array)
    write_atomically(path, [buffer.getbuffer()])


def read_model(path: StrPath) -> Weights:
    """Caffe stores a shared blob only under the first layer to use it."""
    groups: Groups = defaultdict(dict)

    def add(name: str | bytes, item: Any) -> None:
        if hasattr(item, "shape"):
            owner, index = decoded(name).rsplit("/", 1)
            groups[owner][int(np.uint8(index))] = np.asarray(item[()])

    with open_hdf5(path) as file:
        file["data"].visititems(add)
        skeleton = file["skeleton"][()].tobytes() if "skeleton" in file else b""
    return from_groups(groups, skeleton, path)


def write_model(path: StrPath, weights: Weights) -> None:
    """The layers' definitions go in an array of their own, `skeleton`, which Caffe ignores."""
    groups, skeleton = to_groups(weights)
    items = {f"data/{key}/{i}": array for key in groups for i, array in groups[key].items()}
    write_hdf5(path, [("data", None), *items.items(), ("skeleton", np.frombuffer(skeleton, "u1"))])


def read_state(path: StrPath, with_history: bool = True) -> SolverState:
    with open_hdf5(path) as file:
        state = SolverState(iter=int(file["iter"][0]), current_step=int(file["current_step"][0]))
        for i in range(len(file["history"])) if with_history else ():
            state.history.append(array_to_blob(file[f"history/{i}"][()]))
        if "learned_net" in file:
            state.learned_net = decoded(file["learned_net"][()])
        if "resume" in file:
            parse(state.resume, file["resume"][()].tobytes())
    return state


def write_state(path: StrPath, state: SolverState, history: Iterable[np.ndarray]) -> None:
    name = state.learned_net.encode()
    items = {
        "iter": np.array([state.iter], np.int32),
        "current_step": np.array([state.current_step], np.int32),
        "learned_net": np.array(name, f"S{len(name) + 1}"),
        "resume": np.frombuffer(state.resume.SerializeToString(), np.uint8),
        "history": None,
    }
    items |= {f"history/{i}": array for i, array in enumerate(history)}
    write_hdf5(path, items.items())
