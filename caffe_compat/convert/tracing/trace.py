"""One conversion of a module, and its comparison with the module or with another."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from torch import Tensor, nn

from ...errors import CaffeError
from ...graph.net import Net
from ...proto.definitions import NetDefinition
from ...proto.origin import Origin, Source
from ...proto.schema import TEST, NetParameter, NetState
from ...rng.stream import RandomStream
from ..target import Target
from ..verify import TOLERANCE
from .builder import Unsupported
from .tracer import Tracer, tensors_in


@dataclass(frozen=True)
class Aim:
    """For whom a module is converted, and how much of it."""

    target: Target = field(default_factory=Target)
    ends: Sequence[str] = ()  # the Tracer's
    computes: bool = True  # likewise


WHOLE_FOR_CAFFE = Aim()


class Trace:
    def __init__(
        self,
        module: nn.Module,
        inputs: dict[str, Tensor],
        follows: bool = True,
        fixed: Collection[tuple[int, int]] = (),
        aim: Aim = WHOLE_FOR_CAFFE,
    ) -> None:
        """`follows` is the Builder's. `fixed` are the inputs' axes that take no other size."""
        self._module, self._aim = module, aim
        self._names, self._follows = list(inputs), follows
        self._kind, self.inputs = module._get_name(), list(inputs.values())
        tracer = Tracer(module, follows, aim.target, aim.ends)
        tracer.computes = aim.computes
        tops = [top for top, _ in tracer.run(self._copies(self.inputs), fixed)]
        self._builder, self.outputs = tracer.net, tracer.net.finish(tops, aim.ends)
        self.labels = tracer.net.labels
        if obstacles := tracer.net.obstacles() + tracer.escapes:
            raise Unsupported(*aim.target.report(obstacles))

    def again(self, inputs: Sequence[Tensor], follows: bool = True) -> "Trace":
        return Trace(self._module, self._copies(inputs), follows, aim=self._aim)

    def fixing(self, axes: Collection[tuple[int, int]]) -> "Trace":
        inputs = self._copies(self.inputs)
        return Trace(self._module, inputs, self._follows, axes, self._aim) if axes else self

    def _copies(self, inputs: Sequence[Tensor]) -> dict[str, Tensor]:
        return {name: x.clone() for name, x in zip(self._names, inputs, strict=True)}

    def _expected(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        aim, copies = self._aim, self._copies(inputs)
        if not aim.ends:
            return tensors_in(self._module(*copies.values()))
        return [x for _, x in Tracer(self._module, self._follows, aim.target, aim.ends).run(copies)]

    def has_layers_of(self, other: "Trace") -> bool:
        return self.outputs == other.outputs and self._builder.is_like(other._builder)

    @cached_property
    def param(self) -> NetParameter:
        return self._builder.with_blobs(self._kind)

    @cached_property
    def _net(self) -> Net:
        definition = NetDefinition(self.param, Origin(Source(self._kind)))
        net = Net(definition, NetState(phase=TEST), RandomStream(0))
        net.initialize()
        return net

    def results(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        net = self._net
        values = net.evaluate(dict(zip(net.inputs.values(), inputs, strict=True)))
        return [values[net.outputs[name]] for name in self.outputs]

    def difference(self, inputs: Sequence[Tensor]) -> float:
        """The largest between the net's outputs and the module's, which must be small."""
        expected = self._expected(inputs)
        if len(expected) != len(self.outputs):
            raise CaffeError(f"{self._kind}: the number of its outputs varies")
        pairs = zip(self.results(inputs), expected, self.outputs, strict=True)
        return max(_difference(a, b, f'{self._kind}: "{name}"') for a, b, name in pairs)


def _difference(ours: Tensor, theirs: Tensor, what: str) -> float:
    if ours.shape != theirs.shape:
        raise CaffeError(f"{what} has another shape in the converted net")
    # A random input may lie outside what the module can take the root or logarithm of.
    defined = theirs.isfinite()
    error, largest = (x.where(defined, 0).abs().max().item() for x in (ours - theirs, theirs))
    difference = error / (largest or 1)
    if not difference <= TOLERANCE:
        raise CaffeError(f"{what} differs by {difference:g} of its largest value once converted")
    return difference
