"""The nn.Module of a generated file."""

from collections.abc import Iterable, Mapping, Sequence

from ...graph.exposed import fixed_axes
from ...graph.net import Net
from ...proto.schema import FillerParameter
from .calls import filling
from .statements import Statement, Writer, free_variables
from .steps import Steps
from .submodules import Submodules
from .syntax import Code, call, docstring, escaped, function, literal, weighted_sum

WEIGHTS = 'WEIGHTS = Path(__file__).with_suffix(".pt")'

LOAD = '''\
def load(weights: str | Path = WEIGHTS) -> Net:
    """The net with these weights, on the CPU and in eval mode."""
    net = Net()
    net.load_state_dict(torch.load(weights, map_location="cpu", weights_only=True))
    return net.eval()'''


def inference_class(net: Net, submodules: Submodules) -> str:
    steps = Steps(net, for_solver=False)
    names, statements = Writer(submodules, [steps]).write(steps)
    outputs = {blob: names[value] for blob, value in steps.outputs.items()}
    if len(outputs) == 1:
        kind, result = "Tensor", literal(*outputs.values())
    else:
        kind, result = "dict[str, Tensor]", literal(outputs)
    takes, gives = (
        ", ".join(steps.described(v, names[v]) for v in values) or "nothing"
        for values in (steps.inputs, steps.outputs.values())
    )
    inputs, about = [names[value] for value in steps.inputs], f"From {takes} to {gives}."
    checks = [
        Statement([], call("require_size", names[v], axis=axis, size=net.shapes[v][axis]), [])
        for v, axis in fixed_axes(net)
    ]
    forward = _method("forward", inputs, kind, [*checks, *statements], result, about)
    return _class(net, submodules, [forward])


class TrainingClass:
    """The nets of a solver as one class, with a pass for each phase. The first is for training."""

    def __init__(self, nets: Mapping[str, Net]) -> None:
        self.phases = {phase: Steps(net, for_solver=True) for phase, net in nets.items()}
        self.submodules = Submodules(["reset_parameters", *(f"{phase}_pass" for phase in nets)])
        methods = [*self._passes(), self._reset_parameters()]
        for layer in self.submodules.unshared:
            cause = "a training script can share a param only if it is learned and of one shape"
            raise layer.error(cause, "param")
        self.text = _class(nets["train"], self.submodules, methods, "self.reset_parameters()")
        held = [each for _, each in self.submodules.owners.values()]
        self.has_batch_norm = any(each.attribute == "running_mean" for each in held)
        self.has_constants = any(each.filler is None for each in held)

    def multipliers(self) -> dict[str, tuple[float, float]]:
        """The lr_mult and decay_mult of each parameter, unless both are 1."""
        learnables = self.phases["train"].net.learnables
        stated = {id(each.blob): (each.lr_mult, each.decay_mult) for each in learnables}
        pairs = {
            path: stated.get(key, (0.0, 0.0))
            for key, (path, held) in self.submodules.owners.items()
            if held.is_parameter
        }
        return {path: pair for path, pair in pairs.items() if pair != (1, 1)}

    def _passes(self) -> list[str]:
        """`forward` is the train net up to its losses. Each pass that begins so calls it."""
        writer = Writer(self.submodules, self.phases.values())
        trunk, wanted = list[Statement](), set[Code]()
        passes: list[tuple[str, list[Code], bool, list[Statement]]] = []
        for phase, steps in self.phases.items():
            length = steps.put_scoring_last()
            names, statements = writer.write(steps, phase == "train", length)
            trunk = trunk if passes else statements[:length]
            statements.append(_ending(steps, names))
            if calls_trunk := statements[: len(trunk)] == trunk:
                del statements[: len(trunk)]
                wanted.update(free_variables(statements))
            passes.append((phase, [names[v] for v in steps.inputs], calls_trunk, statements))
        made = list(
            dict.fromkeys(name for line in trunk for name in line.targets if name in wanted)
        )
        methods, opening, arguments = [], [], free_variables(trunk)
        if trunk:
            kind = "Tensor" if len(made) == 1 else "tuple[Tensor, ...]"
            result = literal(made[0] if len(made) == 1 else tuple(made))
            methods.append(_method("forward", arguments, kind, trunk, result))
            opening = [Statement(made or [Code("_")], f"self({', '.join(arguments)})", arguments)]
        for phase, inputs, calls_trunk, (*statements, ending) in passes:
            body, kind = opening * calls_trunk + statements, "tuple[Tensor, dict[str, Tensor]]"
            about = "A batch's loss, and the outputs to report."
            methods.append(_method(f"{phase}_pass", inputs, kind, body, ending.expression, about))
        return methods

    def _reset_parameters(self) -> str:
        body = []
        for path, held in self.submodules.owners.values():
            module, _, attribute = path.partition(".")
            is_norm = f"{module}.running_mean" in self.submodules.state
            as_made = FillerParameter(value=1) if attribute == "weight" else FillerParameter()
            is_redundant = is_norm and held.filler == as_made
            if held.is_parameter and held.filler is not None and not is_redundant:
                body.append(filling(held.filler, Code(f"self.{path}")))
        return function("reset_parameters(self) -> None", body, "Caffe's fillers.", depth=1)


def _ending(steps: Steps, names: Mapping[int, Code]) -> Statement:
    """The loss and the outputs."""
    shapes = steps.net.shapes
    loss = weighted_sum((w, names[v] + ".sum()" * bool(shapes[v])) for w, v in steps.losses)
    outputs = literal({blob: names[value] for blob, value in steps.outputs.items()})
    reads = [names[value] for value in sorted(steps.results)]
    return Statement([], f"{loss or 'torch.zeros(())'}, {outputs}", reads)


def _class(net: Net, submodules: Submodules, methods: Sequence[str], *more: str) -> str:
    title = escaped(net.name).strip()
    head = "class Net(nn.Module):\n" + (docstring(title, 1) + "\n\n") * bool(title)
    body = ["super().__init__()", *submodules.statements, *more]
    return head + "\n\n".join([function("__init__(self) -> None", body, depth=1), *methods])


def _method(
    name: str,
    inputs: Sequence[str],
    kind: str,
    statements: Iterable[Statement],
    result: str,
    about: str = "",
) -> str:
    parameters = ", ".join(["self", *(f"{each}: Tensor" for each in inputs)])
    body = [*map(str, statements), f"return {result}"]
    return function(f"{name}({parameters}) -> {kind}", body, about, depth=1)
