"""Reading and writing a solverstate, and loading the snapshot that it stands for."""

import zlib
from collections.abc import Iterable
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from google.protobuf.message import DecodeError

from ..engine.arena import Arena
from ..errors import CaffeError
from ..files import StrPath, write_atomically
from ..glog import log
from ..graph.net import Net
from ..load import load_weights
from ..proto.binary import (
    StoredBlob,
    blob_fits,
    blob_to_array,
    check_start,
    describe,
    parse,
    read_binary,
    unreadable,
)
from ..proto.schema import SolverState
from ..proto.weights import hdf5
from ..proto.weights.files import read_weights
from ..proto.weights.wire import embed, filtered, skip


def write_state(path: StrPath, state: SolverState, history: Iterable[np.ndarray]) -> None:
    blobs = (embed(SolverState, "history", StoredBlob.of(array).chunks()) for array in history)
    write_atomically(path, chain([state.SerializeToString()], chain.from_iterable(blobs)))


def read_state(path: StrPath, with_history: bool = True) -> SolverState:
    """Without its history, a state of any size is read at once."""
    if str(path).removesuffix(".h5").endswith(".caffemodel"):
        raise CaffeError(f"{path}: -snapshot takes a .solverstate; a .caffemodel goes to -weights")
    if hdf5.is_hdf5(path):
        state = hdf5.read_state(path, with_history)
    elif with_history:
        state = read_binary(path, SolverState(), "solverstate")
    else:
        state = _read_all_but_history(path)
    if not state.HasField("iter"):
        raise CaffeError(f"{path}: not a solverstate")
    return state


def _read_all_but_history(path: StrPath) -> SolverState:
    check_start(path)
    with Path(path).open("rb") as file:
        filters = {SolverState.DESCRIPTOR.fields_by_name["history"].number: partial(skip, file)}
        try:
            return parse(SolverState(), filtered(file, Path(path).stat().st_size, filters))
        except (DecodeError, UnicodeError):
            raise unreadable(path, "solverstate") from None


def load_snapshot(path: StrPath, net: Net, arena: Arena) -> SolverState:
    """Load a solverstate's history and its model's weights, and return the rest of the state."""
    state = read_state(path)
    places = [(slot, learnable) for slot in arena.history for learnable in net.learnables]
    if len(state.history) != len(places):
        raise CaffeError(
            f"{path}: it has {len(state.history)} history blobs, where this net and solver type "
            f"have {len(places)}. To start a different one from its weights, use -weights"
        )
    for (slot, learnable), stored in zip(places, state.history, strict=True):
        array, shape = blob_to_array(stored, str(path)), learnable.blob.shape
        if not blob_fits(stored, shape):
            cause = f"its blob is {describe(shape)}, but in {path} {describe(array.shape)}"
            raise learnable.users[0][0].error(cause)
        arena.view(slot, learnable.blob).copy_(torch.from_numpy(array).view(shape))
    if state.learned_net:
        model = find_model(Path(path), state.learned_net)
        load_weights([net], [read_weights(model)])
        if state.resume.HasField("model") and checksum(model) != state.resume.model:
            log.warning(f"{path}: {model} is not the caffemodel that was written with it")
    state.ClearField("history")
    return state


def find_model(state: Path, learned_net: str) -> Path:
    written = Path(learned_net)
    # Beside the state first: if the pair was moved, the old path may hold another run's model.
    for place in state.parent / written.name, written:
        if place.is_file():
            return place
    raise CaffeError(f"{state}: its weights, {written}, are neither there nor beside it")


def checksum(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            crc = zlib.crc32(block, crc)
    return crc
