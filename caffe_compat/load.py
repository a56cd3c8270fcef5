"""A ready net from a prototxt and its weights, with the warnings that they call for."""

from collections.abc import Sequence

import torch

from .errors import CaffeError, printable
from .files import StrPath
from .glog import log
from .graph.graph import Graph
from .graph.memory import require_memory
from .graph.module import CaffeNet
from .graph.module_keys import by_module_key
from .graph.net import Net
from .graph.state import merged_state
from .graph.weights import matches, misfits, no_match, unfilled
from .lint.hazards import hazards
from .lint.net_warnings import ignored_options
from .lint.statistics import zero_factors
from .proto.definitions import NetDefinition, read_net
from .proto.forks import choosing
from .proto.schema import TEST, TRAIN, NetState
from .proto.weights.files import read_weights
from .proto.weights.stored import Weights
from .rng.stream import RandomStream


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
    with choosing(None, weights):
        definition = read_net(prototxt)
    state = NetState(phase=phase, level=level, stage=stages)
    return ready_net(definition, weights, state, stream, keeps_tops)


def ready_net(
    definition: NetDefinition,
    weights: Sequence[StrPath | Weights],
    state: NetState,
    stream: RandomStream | None = None,
    keeps_tops: bool = False,
) -> Net:
    state = merged_state(definition.param.state, state)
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
    fork: str | Sequence[str] | None = None,
) -> CaffeNet:
    """A Caffe net as an ordinary nn.Module, on the CPU.

    Fillers and dropout draw from `seed` as after pycaffe's set_random_seed. Without one,
    torch.manual_seed governs them. `fork` says whose layers are meant, where forks differ.
    """
    stream = RandomStream(int(torch.randint(2**32, ())) if seed is None else seed)
    stream.chosen = seed is not None
    with choosing(fork):
        net = load_net(prototxt, [weights] if weights else [], phase, level, stages, stream)
    return CaffeNet(net)


def initialize_from(net: Net, sources: Sequence[StrPath | Weights]) -> None:
    """Initialize a net and load weights, whose arrays become its blobs.

    Unless the net is seeded, this skips the fillers that they replace.
    """
    models = [each if isinstance(each, Weights) else read_weights(each) for each in sources]
    replaced = {layer for model in models for layer in matches(net, model)}
    net.initialize(unfilled=() if net.noise.stream.chosen else replaced)
    load_weights([net], models, copy=False)


def load_weights(nets: Sequence[Graph], models: Sequence[Weights], copy: bool = True) -> None:
    """Copy in each model in turn, and name the first net's layers that none of them fills."""
    for model in models:
        _load(nets, model, copy)
        known = {layer.name for layer in nets[0].sequence}
        if model.has_module_keys:
            known = {stored.name for stored in by_module_key(nets[0], model).values()}
        for name in (layer.name for layer in model.layers if layer.name not in known):
            log.info(f"Ignoring source layer {printable(name)}")
    for layer in unfilled(nets[0], models) if models else ():
        log.warning(layer.definition.describe("not in the weights, so left as its fillers made it"))


def _load(nets: Sequence[Graph], model: Weights, copy: bool) -> None:
    found = {layer: blobs for net in nets for layer, blobs in matches(net, model).items()}
    if not found and any(net.learnables for net in nets):
        raise no_match(nets[0], model)
    if faults := misfits(found, model.path):
        raise CaffeError(*faults, "To train a layer afresh, rename it.")
    for warning in zero_factors(matches(nets[0], model), model.path):
        log.warning(warning)
    for layer, blobs in found.items():
        arrays = layer.arrays_from(blobs, str(model.path))
        for blob, array in zip(layer.storage, arrays, strict=True):
            if copy:
                blob.detach().copy_(array.view(blob.shape))
            else:
                blob.data = array.view(blob.shape)
