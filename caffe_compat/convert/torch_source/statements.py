"""Steps as statements. A value that only the next line reads is `x`; others have blobs' names."""

from collections.abc import Iterable
from dataclasses import dataclass

from . import library
from .emitters import Site, emit
from .steps import Steps
from .submodules import Submodules
from .syntax import LONG, Code, Names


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

    def __init__(self, submodules: Submodules) -> None:
        self._submodules = submodules
        self._names = Names([*library.available(), "self"])
        self._of_blob: dict[str | None, Code] = {}

    def write(
        self, steps: Steps, training: bool = False, cut: int = 0
    ) -> tuple[dict[int, Code], list[Statement]]:
        """Each value's variable, and each step's statement. A method may end after `cut` steps."""
        net, blobs, statements = steps.net, steps.net.names, []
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
            bottoms = [Code(x + ".detach()" * b) for x, b in zip(reads, step.blocked, strict=True)]
            shapes = [net.shapes[value] for value in step.bottoms]
            expression = emit(Site(step, bottoms, shapes, training, self._submodules))
            statements.append(Statement([names[top] for top in step.tops], expression, reads))
        return names, statements

    def _variable(self, blob: str | None) -> Code:
        if blob not in self._of_blob:
            self._of_blob[blob] = self._names.new("x" if blob is None else blob, "blob")
        return self._of_blob[blob]
