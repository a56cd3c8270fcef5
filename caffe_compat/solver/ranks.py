"""Building each rank's nets, and checking that all ranks have the same settings."""

from ..engine.arena import Arena
from ..engine.engine import Engine
from ..engine.ranks.group import Ranks
from ..glog import log
from ..graph.net import Net
from ..layers.data import BatchSource
from ..proto.definitions import SolverDefinition
from ..rng.stream import RandomStream
from .experiment import log_experiment
from .nets import build_nets, net_definitions

_MAY_DIFFER_BY_MACHINE = (
    "net",
    "train_net",
    "test_net",
    "weights",
    "snapshot_prefix",
    "device_id",
    "device_ids",
)


def build_own_nets(
    solver: SolverDefinition, engine: Engine, stream: RandomStream, ranks: Ranks
) -> list[Net]:
    """As in Caffe, rank k has seed + k and records k, k + count, ..., and only rank 0 tests."""
    if solver.param.random_seed >= 0:
        stream.reseed(solver.param.random_seed)
    seed, definitions = ranks.gather(stream.seed)[0], net_definitions(solver)
    log_experiment(solver, definitions, engine.precision, ranks.count)
    log.info(f"Random seed: {stream.seed}")
    if not ranks.is_root:
        stream.reseed(seed + ranks.rank)
        del definitions[1:]
    nets = build_nets(solver, definitions, stream)
    for layer in nets[0].sequence:
        if isinstance(layer, BatchSource):
            layer.shard(ranks.rank, ranks.count)
    if ranks.count > 1:
        ranks.require_same(_facts(solver, nets[0], engine))
    return nets


def _facts(solver: SolverDefinition, net: Net, engine: Engine) -> dict[str, object]:
    """Ranks that differed in any of these would drift apart, or wait for each other for ever."""
    fields = (field.name for field in solver.param.DESCRIPTOR.fields)
    facts = {name: getattr(solver.param, name) for name in fields}
    for name in _MAY_DIFFER_BY_MACHINE:
        del facts[name]
    facts["the net's layers"] = [(x.param.type, x.name) for x in net.sequence], net.shapes
    facts["the net's params"] = [(x.blob.shape, x.lr_mult, x.decay_mult) for x in net.learnables]
    facts |= {"device": engine.device.type, "--precision": engine.precision}
    facts["--plain"] = not engine.tuned
    return {name: str(value) for name, value in facts.items()}


def start_alike(arena: Arena, ranks: Ranks) -> None:
    """Give every rank the weights and history that rank 0 has filled or loaded."""
    for buffer in arena.weights, *arena.history:
        ranks.copy_from_root(buffer)
    arena.refresh()
