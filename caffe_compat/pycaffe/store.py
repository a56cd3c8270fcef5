"""All of a net's blobs, as the store from which the executor takes bottoms and gives tops."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from torch import Tensor

from ..engine.arena import Arena
from ..engine.devices import CPU
from ..errors import CaffeError
from ..graph.graph import Node
from ..graph.net import Net
from ..graph.weights import namesakes, sharing_faults
from ..layers.base import Layer
from ..layers.blob import copy_blob
from ..layers.python import Python
from ..layers.sources import DummyData, Input
from ..proto.binary import Shape
from .blobs import Activation, Param, Weight
from .hidden import Hidden


class Store:
    def __init__(self, net: Net, arena: Arena | None = None) -> None:
        """`arena` is that of the solver that trains the net."""
        self.net, self.device = net, CPU
        self.reshape_pending = False
        self.hidden: Hidden | None = None  # if the last pass left blobs to be worked out
        self.shares_weights = False
        self.blobs: list[Activation] = []  # of each value
        for node in net.nodes:
            self.blobs += (self._blob_for(top, node) for top in node.tops)
        self.aliases = dict(self._find_aliases())
        for top, bottom in self.aliases.items():
            blob, kind = self.blobs[top], net.producers[top].type
            if kind == "Reshape":  # the others share their data from their first forward pass on
                blob.values = bottom.values
            if kind != "Split" and top not in net.loss_weights:
                blob.gradient = bottom.gradient
        # As in Caffe, these layers leave alone what the program has put in their tops.
        self.fed: dict[Layer, tuple[int, ...]] = {}
        for node in net.nodes:
            if isinstance(node.layer, Input | DummyData | Python):
                self.fed[node.layer] = node.tops
                for i, top in enumerate(node.tops):
                    self[top] = node.layer.top(i)

        self.weights: list[Weight] = []
        used: dict[tuple[Layer, int], Weight] = {}
        for learnable in net.learnables:
            gradient = arena.view(arena.gradients, learnable.blob) if arena else None
            self.weights.append(Weight(learnable, gradient))
            used |= dict.fromkeys(learnable.users, self.weights[-1])
        self._touched: set[Weight] = set()
        self.edits = 0  # how often any weight has changed
        self.params = {
            layer: [
                Param(used[layer, i], spec.shape, self._touched)
                for i, spec in enumerate(layer.blob_specs)
            ]
            for layer in net.sequence
        }
        self.volatile = [weight for weight in self.weights if weight.is_volatile]

    def _blob_for(self, top: int, node: Node) -> Activation:
        names = self.net.names
        for bottom in node.bottoms:
            if names[bottom] == names[top]:
                return self.blobs[bottom]
        return Activation(self.net.shapes[top], self.net.loss_weights.get(top, 0), self.reshape)

    def _find_aliases(self) -> Iterator[tuple[int, Activation]]:
        """Tops that share their bottom's data, unless an in-place layer would then spoil it."""
        last = {blob: value for value, blob in enumerate(self.blobs)}
        for node in self.net.nodes:
            for top in node.tops if node.layer.caffe_top_aliases_bottom else ():
                bottom = self.blobs[node.bottoms[0]]
                if last[self.blobs[top]] == top and last[bottom] < top:
                    yield top, bottom

    def __getitem__(self, value: int) -> Tensor:
        return self.blobs[value].data_on(self.device)

    def __setitem__(self, value: int, tensor: Tensor) -> None:
        self.fit(value, tensor.shape)
        if value not in self.aliases:
            self.blobs[value].values.set(tensor.detach() if tensor.requires_grad else tensor, value)

    def fit(self, value: int, shape: Shape) -> None:
        """Ready a blob for a result of this shape."""
        if bottom := self.aliases.get(value):
            self.blobs[value].values = bottom.values
        self.blobs[value].fit(shape)

    def __delitem__(self, value: int) -> None:
        """A blob stays in view after it has been read."""

    def is_overwritten(self, value: int) -> bool:
        """Whether an in-place layer has replaced it, and the program has not written since."""
        values = self.blobs[value].values
        values.settle()
        return values.maker is not None and values.maker > value

    def fetch(self, layer: Layer | None = None) -> None:
        """Give a layer, or all, what the program and other nets have written since it last ran."""
        if self.hidden:  # while the weights are still those of its pass
            self.hidden.work_out()
        weights = self.weights if self.shares_weights else list(self._touched)
        for weight in (x.weight for x in self.params[layer]) if layer else weights:
            self.edits += weight.fetch()
            if weight.is_current:
                self._touched.discard(weight)
        for each in [layer] if layer else self.fed:
            self._feed(each)

    def _feed(self, layer: Layer) -> None:
        for i, top in enumerate(self.fed.get(layer, ())):
            values = self.blobs[top].values
            values.settle()
            if values.maker != top:
                layer.assign(i, self[top])  # type: ignore[operator]

    def publish(self, weights: Sequence[Weight] | None = None) -> None:
        """Show the program and other nets these weights, or all, which have just been changed."""
        for weight in self.weights if weights is None else weights:
            weight.publish()
            self.edits += 1

    @contextmanager
    def changing_weights(self) -> Iterator[None]:
        self.fetch()
        try:
            yield
        finally:
            self.publish()

    def share_with(self, other: "Store") -> None:
        if faults := sharing_faults(self.net, other.net):
            raise CaffeError(*faults.values())
        for store in self, other:
            store.shares_weights = True
            if store.hidden:
                store.hidden.work_out()
        for layer, namesake in namesakes(self.net, other.net):
            for ours, theirs in zip(self.params[layer], other.params[namesake], strict=True):
                ours.weight.share(theirs.weight)

    def reshape(self) -> None:
        """Carry out `Net.reshape`. It is put off, since a forward pass often makes it needless."""
        if not self.reshape_pending:
            return
        self.reshape_pending = False
        shapes = list(self.net.shapes)
        for node in self.net.nodes:
            self._feed(node.layer)
            node.carry(shapes)
            for top in node.tops:
                self.blobs[top].resize(shapes[top])

    def copy(self, other: "Store") -> None:
        """Take every value of a net that was built alike."""
        for ours, theirs in zip(self._all_blobs(), other._all_blobs(), strict=True):
            copy_blob(theirs, ours)

    def _all_blobs(self) -> list[Activation | Param]:
        params = (param for each in self.params.values() for param in each)
        return [*dict.fromkeys(self.blobs), *params]
