"""A net as the steps of a `forward`, with the values that go in and come out."""

from ...graph.graph import Node
from ...graph.net import Net
from ...graph.passes import downstream
from ...graph.torch_form import torch_form
from ...layers.data import BatchSource
from ...layers.sources import Input, Source
from ...proto.binary import describe


class Steps:
    def __init__(self, net: Net, for_solver: bool) -> None:
        """For a solver, the losses are results too, and DummyData is data like any other."""
        self.net, self._graph = net, (graph := torch_form(net))
        kinds = (Source,) if for_solver else (Input, BatchSource)
        # The layers whose tops the caller gives.
        self.sources = {x.layer: x.tops for x in graph.nodes if isinstance(x.layer, kinds)}
        self.sequence = [node for node in graph.nodes if node.layer not in self.sources]
        self.inputs = [value for tops in self.sources.values() for value in tops]
        self.outputs, self.readers = graph.outputs, list(map(set, graph.readers))
        self.losses = [(w, value) for value, w in graph.loss_weights.items() if for_solver]
        self.results = {*self.outputs.values(), *(value for _, value in self.losses)}

    def described(self, value: int, name: str) -> str:
        shape = self.net.shapes[value]
        return f"{name} ({describe(shape) if shape else 'a scalar'})"

    def passes_straight(self, step: Node, following: Node) -> bool:
        """Whether a step's one top goes to the other, and nowhere else."""
        top, *others = step.tops or (-1,)
        return not others and top not in self.results and self.readers[top] == {following}

    def put_scoring_last(self) -> int:
        """Move losses, accuracies and work on labels to the end. Returns where they start."""
        scored = downstream(self._graph, lambda x: x.layer.is_loss or x.type == "Accuracy")
        learned = downstream(self._graph, lambda x: bool(x.layer.blob_specs))
        for step in reversed(self.sequence):
            if step not in learned and all(self.readers[top] <= scored for top in step.tops):
                scored.add(step)
        self.sequence.sort(key=scored.__contains__)
        return len(self.sequence) - len(scored)
