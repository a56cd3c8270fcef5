"""Converting a solver: to a training script, or else the net that it tests."""

from pathlib import Path

from ..proto.definitions import SolverDefinition
from ..solver.nets import net_definitions, net_states
from .formats import Kind, target_kind
from .job import Job
from .nets import convert_net
from .torch_source import write_training_script


def convert_solver(job: Job, solver: SolverDefinition, path: Path) -> float | None:
    means_net = job.deploy or job.fold_batchnorm or job.cuts
    if not means_net and path.suffix.lower() == ".py":
        job.choose_rules(solver.param.train_state)
        weights = [job.weights] if job.weights else []
        return write_training_script(solver, weights, path, job.input_shapes)
    if not means_net and target_kind(path) is Kind.TEXT:
        raise job.refuse("a solver becomes text with no options; for its net, give --deploy")
    definitions = net_definitions(solver, job.cuts)[:2]  # the train net, then any first test net
    definitions[-1].param.state.CopyFrom(net_states(solver, definitions)[-1])
    return convert_net(job, definitions[-1], path)
