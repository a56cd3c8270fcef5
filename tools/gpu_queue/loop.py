"""Working through the jobs that are due, within the time allowed."""

import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from caffe_compat.papers.experiments import experiment

from ..figures import store
from ..figures.kinds import Finding, Result, Suite, Training, code_digest
from .jobs import Job, Unavailable
from .site import STOP_SECONDS, Failed, OutOfTime, Site

# A job that can only be begun is not worth its start-up in less than this.
_LEAST_SECONDS = 45


class Queue:
    def __init__(self, jobs: Sequence[Job], filed: Sequence[Result], site: Site, out: Path) -> None:
        self.jobs, self.filed, self.site, self.out = jobs, filed, site, out
        self.fresh: dict[str, Result] = {}
        self._add(store.read_bundle(site.work))
        # A job that broke would only break again, until the code changes.
        self._broken_file = site.work / f"broken-{code_digest()}.json"
        self.broken: list[str] = []
        if self._broken_file.exists():
            self.broken = json.loads(self._broken_file.read_bytes())

    def is_done(self, job: Job) -> bool:
        return job.is_done([*self.filed, *self.fresh.values()], self.site)

    def _add(self, results: Sequence[Result]) -> None:
        """Filed again, a result would be given a later commit than its own."""
        self.fresh |= {result.name: result for result in results if result not in self.filed}

    def keep(self, *results: Result) -> None:
        """Written at once, since the call may be killed at any moment."""
        self._add(results)
        for folder in self.site.work, self.out:
            store.write_bundle(self.fresh.values(), folder)

    def work(self, lease_end: float, clock: Callable[[], float] = time.monotonic) -> bool:
        """Until the site's deadline. The card goes back at `lease_end`. False if a job failed."""
        self.keep()
        waiting, well = [job for job in self.jobs if job.name not in self.broken], True
        while job := self._choose(waiting, self.site.deadline - clock(), lease_end - clock()):
            waiting.remove(job)
            print(f"{job.name}: ", end="", flush=True)
            began = clock()
            try:
                self.keep(result := job.run(self.site))
            except OutOfTime:
                print("stopped at the time limit")
                break
            except Unavailable as cause:
                print(f"passed over: {cause}")
            except Failed as cause:
                print(f"FAILED with {cause}")
                self.broken.append(job.name)
                self._broken_file.write_text(json.dumps(self.broken))
                well = False
            else:
                print(f"{_summary(result)}, in {clock() - began:.0f} s")
                well &= not (isinstance(result, Suite) and result.failed)
        return well

    def _choose(self, waiting: Sequence[Job], call: float, lease: float) -> Job | None:
        """The first that can end before the card goes back, or else the first that can be begun."""
        call, unending = call - STOP_SECONDS, None
        for job in waiting:
            if self.is_done(job):
                continue
            seconds = job.seconds(self.site)
            if (min(seconds, _LEAST_SECONDS) if job.resumes else seconds) <= call:
                if seconds <= lease - STOP_SECONDS:
                    return job
                unending = unending or job
        return unending


def _summary(result: Result) -> str:
    if isinstance(result, Suite):
        return "\n    ".join(
            [f"{result.passed} passed, {len(result.failed)} failed", *result.failed]
        )
    if isinstance(result, Finding):
        return result.summary
    if isinstance(result, Training):
        theirs = {str(w.end): w for w in experiment(result.experiment).windows}
        windows = (
            f"{means['accuracy'][0]:.2f} over {theirs[end]} (the authors: {theirs[end].accuracy})"
            for end, means in result.windows.items()
            if "accuracy" in means
        )
        return "; ".join([f"best {result.best:.2f}", *windows])
    return ", ".join(f"{who} {timing['step']:.4g} ms" for who, timing in result.timings.items())
