"""The tests that a solver runs as it trains."""

from collections.abc import Callable, Sequence

from ..engine.runner import Pass, Runner
from ..glog import log
from ..proto.schema import SolverParameter
from .extensions import Extension
from .memory import suggesting_smaller_batches
from .report import MeanScore, Score, Summary


class Tester:
    def __init__(
        self,
        solver: SolverParameter,
        runners: Sequence[Runner],
        extensions: Sequence[Extension] = (),
    ) -> None:
        self._solver, self._runners, self._extensions = solver, runners, extensions
        self.progress: float | None = None  # of the test being run, from 0 to 1
        self.score: Score | None = None  # of the first net's latest test

    def run(self, index: int, iteration: int, interrupted: Callable[[], bool]) -> Pass | None:
        """Log and return a test net's means. `interrupted` is asked before each batch."""
        log.info(f"Iteration {iteration}, Testing net (#{index})")
        runner, count = self._runners[index], self._solver.test_iter[index]
        summaries = (extension.summary(runner.net) for extension in self._extensions)
        total: Summary = next(filter(None, summaries), None) or MeanScore(runner.net)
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
        for k, line in enumerate(total.lines(mean)):
            log.info(f"    Test net output #{k}: {line}")
        if index == 0:
            self.score = total.score(mean)
        return mean
