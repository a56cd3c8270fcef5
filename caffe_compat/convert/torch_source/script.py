"""The text of a training script."""

from itertools import accumulate
from pathlib import Path

from ...engine.update import Constants
from ...glog import log
from ...proto.definitions import SolverDefinition
from ...proto.schema import enum_name
from ...solver.names import snapshot_prefix
from ...solver.policies import Schedule
from ...solver.rules import make_update
from .classes import LOAD, WEIGHTS, TrainingClass
from .feeds import batches_functions
from .library import assemble
from .syntax import INDENT, Code, call, docstring, escaped, function, literal, unless, wrapped

# Those that the script's Solver takes by the same names, and with the same defaults.
_LOOP_FIELDS = [
    "clip_gradients",
    "display",
    "average_loss",
    "test_interval",
    "test_initialization",
    "test_compute_loss",
    "snapshot",
    "snapshot_after_train",
]


def script_text(solver: SolverDefinition, model: TrainingClass, with_weights: bool) -> str:
    _check_fields(solver)
    about = f"Trains a net as Caffe does with {escaped(Path(solver.origin.source.name).name)}."
    constants = [WEIGHTS, ""] * with_weights
    constants.append("# The lr_mult and decay_mult of each parameter for which they are not 1.")
    constants += wrapped(f"MULTIPLIERS = {literal(model.multipliers())}", 0)
    parts = [
        "\n".join(constants),
        model.text,
        _learning_rate(solver),
        *batches_functions(model.phases, seeded=solver.param.random_seed >= 0),
        _make_solver(solver, model, with_weights),
        LOAD if with_weights else LOAD.replace(" = WEIGHTS", ""),
    ]
    main = f'if __name__ == "__main__":\n{INDENT}command_line(make_solver)'
    return assemble(docstring(about), parts, model.submodules.calls.uses, main)


def _check_fields(solver: SolverDefinition) -> None:
    param = solver.param
    if extensions := Schedule(solver).extensions:
        cause = "a training script cannot follow this setting of a fork's solver"
        raise solver.error(cause, *extensions[0].honours, "lr_policy")
    if param.snapshot_diff:
        raise solver.error("a training script's snapshots hold no diffs", "snapshot_diff")
    if param.debug_info:
        log.warning(f"{solver.origin.at('debug_info')}: a training script prints no debug_info")
    if param.HasField("snapshot_format"):
        log.warning(f"{solver.origin.at('snapshot_format')}: a training script writes .pt files")


def _learning_rate(solver: SolverDefinition) -> str:
    param = solver.param
    # Caffe drops the rate at most once in an iteration, and takes the steps in the order given.
    steps = list(accumulate(param.stepvalue, lambda last, step: max(step, last + 1), initial=-1))
    drops = call("bisect_right", steps[1:], Code("iteration"))
    if param.lr_policy == "step":
        drops = Code(f"iteration // {param.stepsize}")
    settings = Schedule(solver).settings(drops)
    rate = call("policy_rate", param.lr_policy, Code("iteration"), **settings)
    return function("learning_rate(iteration: int) -> float", [f"return {rate}"])


def _update(solver: SolverDefinition) -> Code:
    update = make_update(solver)
    stated = filter(solver.param.HasField, Constants._fields)
    return call(
        "Update",
        Code(update.rule.__name__),
        correction=update.correction and Code(update.correction.__name__),
        regularized=unless(True, update.regularized),
        constants=call("Constants", **{field: getattr(solver.param, field) for field in stated}),
        weight_decay=update.weight_decay or None,
        l1=update.l1 or None,
    )


def _make_solver(solver: SolverDefinition, model: TrainingClass, with_weights: bool) -> str:
    param, device = solver.param, '"cpu"'
    if param.HasField("solver_mode") and enum_name(param, "solver_mode") == "GPU":
        first = param.device_ids[0] if param.device_ids else param.device_id
        device = f'"cuda:{first}" if torch.cuda.is_available() else "cpu"'
    train, *tests = (
        call("Phase", Code(f"net.{phase}_pass"), Code(f"{phase}_batches"), passes=unless(1, passes))
        for phase, passes in zip(model.phases, [param.iter_size, *param.test_iter], strict=True)
    )
    loop = call(
        "Solver",
        *map(Code, ["net", "optimizer", "learning_rate", "device"]),
        train=train,
        tests=tests or None,
        max_iter=param.max_iter,
        **{field: getattr(param, field) for field in filter(param.HasField, _LOOP_FIELDS)},
        snapshot_prefix=snapshot_prefix(solver),
    )
    # Frozen parameters then have gradients, which count when the norm is clipped.
    forced = model.phases["train"].net.force_backward and param.clip_gradients >= 0
    groups = "parameter_groups(net, MULTIPLIERS" + ", freeze=False" * forced + ")"
    body = [
        *[f"torch.manual_seed({param.random_seed})"] * (param.random_seed >= 0),
        f"device = device or {f'({device})' if ' ' in device else device}",
        "net = (load(weights) if weights else Net()).to(device)",
        *["average_as_caffe(net)"] * model.has_batch_norm,
        f"update = {_update(solver)}",
        f"optimizer = CaffeOptimizer({groups}, update)",
        f"return {loop}",
    ]
    weights = f"weights: str | Path | None = {'WEIGHTS' if with_weights else None}"
    return function(f'make_solver({weights}, device: str = "") -> "Solver"', body)
