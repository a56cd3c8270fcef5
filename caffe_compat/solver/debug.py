"""The lines of `debug_info: true`: the mean magnitude of every blob and gradient."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..engine.fusion import unfused
from ..engine.runner import Runner
from ..glog import log
from ..graph.graph import Node
from ..layers.base import as_tuple


class DebugRunner(Runner):
    """Runs the layers one by one, and logs what each does while `logging` is on."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.logging, self.steady_shapes = True, False  # so that no graph is replayed
        self.graph, self.call = unfused(self.net, self.engine), self._run
        self._diffs: dict[int, Tensor] = {}  # of each value that the backward pass has reached
        self._frozen = {id(each.blob) for each in self.net.learnables if not each.lr_mult}

    def _run(self, node: Node, bottoms: list[Tensor]) -> tuple[Tensor, ...]:
        # Views, since a Split's tops are one tensor, and each has a gradient of its own.
        tops = tuple(top.view_as(top) for top in as_tuple(node.operation(*bottoms)))
        if not self.logging:
            return tops
        layer = node.layer
        start = f"    [Forward] Layer {layer.name},"
        for value, top in zip(node.tops, tops, strict=True):
            log.info(f"{start} top blob {self.net.names[value]} data: {_mean(top):g}")
            if top.requires_grad:
                top.register_hook(partial(self._diffs.__setitem__, value))
        names = dict(enumerate(spec.name for spec in layer.param.param))
        for i, blob in enumerate(layer.storage):
            log.info(f"{start} param blob {names.get(i) or i} data: {_mean(blob):g}")
        return tops

    def backward(self, loss: Tensor, scale: Tensor | None = None) -> None:
        super().backward(loss, scale)
        if self.logging:
            self._log_gradients(1 if scale is None else scale.item())
        self._diffs.clear()

    def _log_gradients(self, scale: float) -> None:
        net = self.net
        for node in reversed(net.nodes):
            if self._diffs.keys().isdisjoint(node.tops):
                continue
            start = f"    [Backward] Layer {node.layer.name},"
            for value in filter(self._diffs.__contains__, node.bottoms):
                diff = _mean(self._diffs[value]) / scale
                log.info(f"{start} bottom blob {net.names[value]} diff: {diff:g}")
            for i, blob in enumerate(node.layer.storage):
                if id(blob) not in self._frozen:
                    log.info(f"{start} param blob {i} diff: {_mean(_gradient(blob)) / scale:g}")
        data = [each.blob for each in net.learnables]
        diffs = [_gradient(blob) / scale for blob in data]
        norms = (f"L{p} norm = ({_norm(data, p):g}, {_norm(diffs, p):g})" for p in (1, 2))
        log.info(f"    [Backward] All net params (data, diff): {'; '.join(norms)}")


def _gradient(blob: Tensor) -> Tensor:
    return torch.zeros(1) if blob.grad is None else blob.grad


def _mean(blob: Tensor) -> float:
    return blob.detach().float().abs().mean().item()


def _norm(blobs: list[Tensor], p: int) -> float:
    return float(sum(blob.detach().abs().pow(p).sum().item() for blob in blobs) ** (1 / p))
