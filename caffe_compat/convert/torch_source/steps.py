"""A net as the steps of a `forward`: no Split or Silence, and BatchNorm joined to its Scale."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from ...graph.net import Net
from ...layers.base import Layer
from ...layers.data import BatchSource
from ...layers.sources import Input, Source
from ...proto.binary import describe


@dataclass(eq=False)
class Step:
    layer: Layer
    bottoms: list[int]
    tops: tuple[int, ...]
    blocked: list[bool]  # for each bottom, whether no gradient passes into it
    scale: Layer | None = None


class Steps:
    """Here the copies that a Split makes are all the one value that it reads."""

    def __init__(self, net: Net, for_solver: bool) -> None:
        """For a solver, the losses are results too, and DummyData is data like any other."""
        self.net = net
        sources = (Source,) if for_solver else (Input, BatchSource)
        self.sources: dict[Layer, tuple[int, ...]] = {}  # whose tops the caller gives
        self.sequence: list[Step] = []
        original, blocked = list(range(len(net.shapes))), set(net.blocked)
        for layer, node in zip(net.sequence, net.nodes, strict=True):
            if isinstance(layer, sources):
                self.sources[layer] = node.tops
            elif layer.param.type == "Split":
                for top in node.tops:
                    original[top] = original[node.bottoms[0]]
                blocked.update(node.tops if node.bottoms[0] in blocked else ())
            elif layer.param.type != "Silence":
                bottoms = [original[value] for value in node.bottoms]
                stops = [value in blocked for value in node.bottoms]
                self.sequence.append(Step(layer, bottoms, node.tops, stops))
        self.inputs = [value for tops in self.sources.values() for value in tops]
        self.outputs = {name: original[value] for name, value in net.outputs.items()}
        self.losses = [(w, original[value]) for value, w in net.loss_weights.items() if for_solver]
        self.results = {*self.outputs.values(), *(value for _, value in self.losses)}
        self.readers: dict[int, set[Step]] = defaultdict(set)
        for step in self.sequence:
            for value in step.bottoms:
                self.readers[value].add(step)
        self._join_scales()

    def described(self, value: int, name: str) -> str:
        shape = self.net.shapes[value]
        return f"{name} ({describe(shape) if shape else 'a scalar'})"

    def passes_straight(self, step: Step, following: Step) -> bool:
        """Whether a step's one top goes to the other, and nowhere else."""
        top, *others = step.tops or (-1,)
        return not others and top not in self.results and self.readers[top] == {following}

    def _join_scales(self) -> None:
        joined: list[Step] = []
        for step in self.sequence:
            if joined and self.passes_straight(joined[-1], step) and _is_affine(joined[-1], step):
                joined[-1].scale, joined[-1].tops = step.layer, step.tops
            else:
                joined.append(step)
        self.sequence = joined

    def put_scoring_last(self) -> int:
        """Move back the losses, accuracies and work on labels. Returns how many steps remain."""
        scored = self._reached_from(lambda x: x.is_loss or x.param.type == "Accuracy")
        learned = self._reached_from(lambda x: bool(x.blob_specs))
        for step in reversed(self.sequence):
            if step not in learned and all(self.readers[top] <= scored for top in step.tops):
                scored.add(step)
        self.sequence.sort(key=scored.__contains__)
        return len(self.sequence) - len(scored)

    def _reached_from(self, is_start: Callable[[Layer], bool]) -> set[Step]:
        reached: set[Step] = set()
        for step in self.sequence:
            if step in reached or is_start(step.layer):
                reached.update([step], *(self.readers[top] for top in step.tops))
        return reached


def _is_affine(norm: Step, scale: Step) -> bool:
    """Whether these are what one of torch's BatchNorm modules does."""
    if (norm.layer.param.type, scale.layer.param.type) != ("BatchNorm", "Scale"):
        return False
    statistics, learned = ([spec.shape for spec in s.layer.blob_specs] for s in (norm, scale))
    by_channel = scale.layer.param.scale_param.axis == 1 and learned == statistics[:2]
    return by_channel and len(statistics) == 3 and not norm.scale and not any(scale.blocked)
