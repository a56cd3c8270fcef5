"""Steps as statements. A value that only the next line reads is `x`; others have blobs' names."""

from collections.abc import Iterable
from dataclasses import dataclass

from ...graph.graph import Node
from ...layers.op import Op
from . import library
from .steps import Steps
from .submodules import Submodules
from .syntax import LONG, Code, Names, call


@dataclass(frozen=True)
class Statement:
    targets: list[Code]
    expression: str
    reads: list[Code]

    def __str__(self) -> str:
        if not self.targets:
            return self.expression
        left = ", ".join(self.targets)
        bracketed = len(left) > LONG and len(self.targets) > 1  # so that the line can be broken
        return f"{f'({left})' if bracketed else left} = {self.expression}"


def free_variables(statements: Iterable[Statement]) -> list[Code]:
    """Those that are read before they are written."""
    free, written = dict[Code, None](), set[Code]()
    for statement in statements:
        free |= dict.fromkeys(name for name in statement.reads if name not in written)
        written.update(statement.targets)
    return list(free)


class Writer:
    """A blob has one variable in all the nets that it writes."""

    def __init__(self, submodules: Submodules, nets: Iterable[Steps]) -> None:
        self._submodules = submodules
        ops = [x.operation for net in nets for x in net.sequence if isinstance(x.operation, Op)]
        called = (x.__name__ for op in ops for x in (op.kind, *op.arguments) if callable(x))
        self._names = Names([*library.available(), *called, "self"])
        self._of_blob: dict[str | None, Code] = {}

    def write(
        self, steps: Steps, training: bool = False, cut: int = 0
    ) -> tuple[dict[int, Code], list[Statement]]:
        """Each value's variable, and each step's statement. A method may end after `cut` steps."""
        blobs, statements = steps.net.names, []
        names = {value: self._variable(blobs[value]) for value in steps.inputs}
        results: set[Code] = set()
        for done, step in enumerate(steps.sequence, 1):
            following = None if done in (cut, len(steps.sequence)) else steps.sequence[done]
            for top in step.tops:
                if following and steps.passes_straight(step, following):
                    names[top] = self._variable(None)
                elif top not in steps.results and not steps.readers[top]:
                    names[top] = Code("_")
                elif (name := self._variable(blobs[top])) in results:  # a second loss of one name
                    names[top] = self._names.new(blobs[top], "blob")
                else:
                    names[top] = name
                results.update([names[top]] if top in steps.results else ())
            reads = [names[value] for value in step.bottoms]
            bottoms = [Code(x + ".detach()" * (i in step.stops)) for i, x in enumerate(reads)]
            expression = self._expression(step, bottoms, training)
            statements.append(Statement([names[top] for top in step.tops], expression, reads))
        return names, statements

    def _expression(self, node: Node, bottoms: list[Code], training: bool) -> str:
        """For a node's tops, in a net that is in this mode."""
        layer, op, submodules = node.layer, node.operation, self._submodules
        if not isinstance(op, Op):
            raise layer.error(_refusal(node), "type")
        if obstacle := library.obstacle(op.kind):
            raise layer.error(f"it cannot be written as PyTorch source: {obstacle}", "type")
        bottoms = [submodules.calls.of(op.first, *bottoms)] if op.first else bottoms
        if not op.is_module:
            return submodules.calls.of(op, *bottoms)
        module = submodules.add(node, op)
        if layer.has_modes and training and not layer.op_training:
            submodules.frozen.add(module)
        if layer.has_modes and (layer.op_training != training or module in submodules.frozen):
            return call("run_as", module, *bottoms, training=layer.op_training)
        groups = [[x] for x in bottoms] if op.for_each_bottom else [bottoms]
        return ", ".join(call(module, *group) for group in groups)

    def _variable(self, blob: str | None) -> Code:
        if blob not in self._of_blob:
            self._of_blob[blob] = self._names.new("x" if blob is None else blob, "blob")
        return self._of_blob[blob]


def _refusal(node: Node) -> str:
    if node.type == "DummyData":
        return "random DummyData cannot be verified; make it an Input layer"
    return f'type "{node.type}" cannot be written as PyTorch source'
