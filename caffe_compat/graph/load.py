"""A ready net from a prototxt and its weights."""

from collections.abc import Sequence

import torch

from ..files import StrPath
from ..glog import log
from ..lint.hazards import hazards
from ..lint.net_warnings import ignored_options
from ..proto.definitions import read_net
from ..proto.schema import TEST, TRAIN, NetState
from ..rng.stream import RandomStream
from .exposed import expose
from .memory import require_memory
from .net import Net
from .state import merged_state
from .weights import initialize_from


def load_net(
    prototxt: StrPath,
    weights: Sequence[StrPath],
    phase: int,
    level: int = 0,
    stages: Sequence[str] = (),
    stream: RandomStream | None = None,
    keeps_tops: bool = False,
) -> Net:
    """`keeps_tops` says that every blob will be kept after a pass, as pycaffe keeps them."""
    definition = read_net(prototxt)
    state = merged_state(definition.param.state, NetState(phase=phase, level=level, stage=stages))
    net = Net(definition, state, stream or RandomStream())
    require_memory([net], keeps_tops=keeps_tops)
    initialize_from(net, weights)
    iter_size = 1 if state.phase == TRAIN else None
    for warning in *ignored_options(net), *hazards(net, iter_size):
        log.warning(warning)
    return net


def to_torch(
    prototxt: StrPath,
    weights: StrPath | None = None,
    phase: int = TEST,
    *,
    level: int = 0,
    stages: Sequence[str] = (),
    seed: int | None = None,
) -> Net:
    """A Caffe net as an ordinary nn.Module, on the CPU.

    Fillers and dropout draw from `seed` as after pycaffe's set_random_seed. Without one they take
    a seed from torch, so torch.manual_seed governs them.
    """
    stream = RandomStream(int(torch.randint(2**32, ())) if seed is None else seed)
    stream.chosen = seed is not None
    net = load_net(prototxt, [weights] if weights else [], phase, level, stages, stream)
    expose(net)
    return net
