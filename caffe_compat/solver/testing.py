"""The tests that a solver runs as it trains."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..engine.runner import Pass, Runner
from ..glog import log
from ..graph.net import Net
from ..layers.accuracy import Accuracy
from ..proto.schema import Message
from .memory import suggesting_smaller_batches
from .report import MeanScore, output_lines


class Score(NamedTuple):
    """The one figure that sums up a test."""

    value: float
    is_accuracy: bool  # otherwise the loss

    @property
    def merit(self) -> float:
        return self.value if self.is_accuracy else -self.value


class Tester:
    def __init__(self, solver: Message, runners: Sequence[Runner]) -> None:
        self._solver, self._runners = solver, runners
        self.progress: float | None = None  # of the test being run, from 0 to 1
        self.score: Score | None = None  # of the first net's latest test

    def run(self, index: int, iteration: int, interrupted: Callable[[], bool]) -> Pass | None:
        """Log and return a test net's means. `interrupted` is asked before each batch."""
        log.info(f"Iteration {iteration}, Testing net (#{index})")
        runner, count = self._runners[index], self._solver.test_iter[index]
        total = MeanScore(runner.net)
        try:
            for done in range(count):
                self.progress = done / count
                if interrupted():
                    log.info("Test interrupted.")
                    return None
                with suggesting_smaller_batches(runner.net, "test_iter", count):
                    total.add(runner.score())
            mean = total.mean()
        finally:
            self.progress = None
        if self._solver.test_compute_loss:
            log.info(f"Test loss: {mean.loss.item():g}")
        for k, line in enumerate(output_lines(runner.net, mean)):
            log.info(f"    Test net output #{k}: {line}")
        if index == 0:
            self.score = _score(runner.net, mean)
        return mean


def _score(net: Net, mean: Pass) -> Score | None:
    """The last accuracy of the smallest top_k, since side heads come first; or else the loss."""
    accuracies = [
        layer
        for layer in reversed(net.sequence)
        if isinstance(layer, Accuracy) and layer.param.top[0] in mean.outputs
    ]
    if accuracies:
        layer = min(accuracies, key=lambda each: each.param.accuracy_param.top_k)
        return Score(mean.outputs[layer.param.top[0]].item(), is_accuracy=True)
    return Score(mean.loss.item(), is_accuracy=False) if net.loss_weights else None
