"""The blobs that a forward pass did not keep."""

import torch
from torch import Tensor

from ..engine.engine import Engine
from ..engine.fusion import unfused
from ..graph.executor import execute
from ..graph.graph import Values
from ..graph.net import Net


class Hidden:
    """It works them out again from the values that were kept, when one is first asked for.

    Blobs refer to it, so it refers to none of them: a deleted net frees its memory at once.
    """

    def __init__(self, net: Net, engine: Engine) -> None:
        self._net, self._engine = net, engine
        self.kept = Values()  # by the last pass
        self.worked_out: Values | None = None

    def tensor(self, value: int) -> Tensor:
        return self.work_out()[value]

    @torch.no_grad()
    def work_out(self) -> Values:
        if self.worked_out is None:
            net, engine, kept = self._net, self._engine, self.kept
            missing = (node for node in net.nodes if not all(top in kept for top in node.tops))
            graph = unfused(net.changed(missing), engine)
            with engine.current(), engine.forward_context(steady_shapes=False):
                self.worked_out = execute(graph, dict(kept), keep=True)
        return self.worked_out
