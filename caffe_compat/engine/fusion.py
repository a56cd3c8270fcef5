"""The pass that gives runs of layers their faster equivalents."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ..graph.affine import take_norm_and_scale
from ..graph.graph import Graph, Node, Operation
from ..graph.matching import Run, replace_runs
from ..layers.accuracy import Accuracy
from ..layers.arithmetic import Eltwise
from ..layers.base import Layer
from ..layers.convolution import Convolution
from ..layers.data import ImageSource
from ..layers.inner_product import InnerProduct
from ..layers.loss import SoftmaxWithLoss
from ..layers.neuron import Dropout
from ..layers.normalization import LRN
from ..layers.pooling import Pooling
from ..proto.binary import Shape
from ..proto.schema import enum_name
from .activations import ACTIVATIONS, activation_of
from .arena import Arena
from .capped import with_caps_joined
from .cpu.columns import suits_columns
from .cpu.loss import row_loss, suits_row_loss
from .cpu.pooling import suits_taps, tap_pool
from .cpu.run import cpu_run, small_run
from .engine import Engine
from .proof import Builder, Proven


def fuse(graph: Graph, engine: Engine, arena: Arena | None, in_view: bool = False) -> Graph:
    """It computes the same from the same blobs. `in_view` keeps every named blob visible."""
    if not engine.tuned or (engine.on_gpu and not engine.kernels):
        return unfused(graph, engine)
    graph = graph if in_view else with_caps_joined(graph)
    fuser = _Fuser(graph, engine, arena, in_view)
    return replace_runs(graph, fuser.fused, fuser.admits)


def unfused(graph: Graph, engine: Engine) -> Graph:
    """It keeps a node for each layer."""
    return replace_runs(graph, _Fuser(graph, engine, None).alone) if engine.tuned else graph


class _Fuser:
    def __init__(
        self, graph: Graph, engine: Engine, arena: Arena | None, in_view: bool = False
    ) -> None:
        self.graph, self.engine, self.arena, self.in_view = graph, engine, arena, in_view
        self.share = 1 / max(sum(map(_depends_on_layout, graph.sequence)), 1)
        if engine.kernels:
            from .kernels.ahead import Ahead

            self.ahead = Ahead(engine)

    def admits(self, last: Node | None, node: Node) -> bool:
        blobs = zip(node.layer.blobs, node.layer.storage, strict=True)
        if any(a is not b for a, b in blobs) or len(self.graph.shapes[node.bottoms[0]]) < 2:
            return False  # fast nodes take blobs as they are stored, and need a channel axis
        if not (last and self.in_view):
            return True
        # A named blob must show its last value and, in training, the gradient of its first.
        # So only layers that work in place on one blob can be fused.
        writer, reader = last.layer.param, node.layer.param
        trained = self.arena is not None and self.graph.loss_weights
        return writer.top == reader.top and (writer.top == writer.bottom[:1] or not trained)

    def fused(self, run: Run) -> Operation | None:
        if not self.engine.kernels:
            return self._on_cpu(run)
        from .kernels.loss import suits_softmax_loss
        from .kernels.pooling import suits_max_pool
        from .kernels.run import kernel_run

        _take_run(run, suits_max_pool)
        layer, tops = run.start.layer, run.start.tops
        is_loss = type(layer) is SoftmaxWithLoss and suits_softmax_loss(layer)
        if run.nodes or is_loss or layer.kind is ImageSource:
            self.ahead.runs.append(run)
            return self._proven(run, kernel_run, before_check=self.ahead.compile)
        used = any(self.graph.readers[top] or top in self.graph.loss_weights for top in tops)
        if type(layer) is Accuracy and not used:
            aside = self.engine.side.run
            return lambda *bottoms: aside(partial(layer, *bottoms))
        return self.alone(run)

    def _on_cpu(self, run: Run) -> Operation | None:
        _take_run(run, lambda _: False)
        first = run.start
        if not run.nodes and suits_taps(first.layer):
            return self._proven(run, tap_pool)
        if not run.nodes:
            return self._proven(run, row_loss) if suits_row_loss(first.layer) else self.alone(run)

        def by_size(bottom: Shape) -> Builder:
            is_small = self.engine.onednn and suits_columns(first.layer, bottom)
            return small_run if is_small else cpu_run

        return self._proven(run, cpu_run, by_size=by_size)

    def alone(self, run: Run) -> Operation | None:
        if not _depends_on_layout(run.start.layer):
            return None
        return self._proven(run, _itself)

    def _proven(self, run: Run, build: Builder, **options: Any) -> Proven:
        shape = next((self.graph.shapes[value] for value in run.start.bottoms), ())
        return Proven(run.layers, build, self.engine, self.arena, shape, self.share, **options)


def _itself(layers: Sequence[Layer], engine: Engine, arena: Arena | None) -> Operation:
    return layers[0]


def _take_run(run: Run, can_pool: Callable[[Pooling], bool]) -> None:
    """LRN, or else a Convolution or InnerProduct, a Pooling and a Chain, any of them absent."""
    if run.take(LRN, _is_across_channels):
        return
    if not run.take(Convolution, lambda c: c.channel_axis == 1 and len(c.kernel) == 2):
        run.take(InnerProduct, lambda p: p.first_axis == 1)
    run.take(Pooling, can_pool)
    take_norm_and_scale(run)
    summed = run.take(Eltwise, _is_plain_sum, bottoms=2)
    taken = (run.take(kind, lambda layer: bool(activation_of(layer))) for kind in ACTIVATIONS)
    activation = next(map(activation_of, filter(None, taken)), None)
    if not summed and (not activation or activation.pools_first):  # as the kernels do
        run.take(Pooling, can_pool)
    run.take(Dropout, lambda d: d.training or d.scale_train)


def _depends_on_layout(layer: Layer) -> bool:
    """Whether channels-last blobs send it to other kernels of a library than `--plain` uses."""
    if type(layer) is Pooling:
        return layer.method != "STOCHASTIC"
    return layer.kind in (Convolution, LRN)


def _is_plain_sum(eltwise: Eltwise) -> bool:
    return eltwise.operation == "SUM" and eltwise.coefficients == [1, 1]


def _is_across_channels(lrn: LRN) -> bool:
    options = lrn.param.lrn_param
    small = options.local_size <= 11  # the loops over it are unrolled
    return small and enum_name(options, "norm_region") == "ACROSS_CHANNELS"
