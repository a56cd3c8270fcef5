"""The kinds of job: when each is due, what it costs, and how it is run."""

import json
import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

import pytest

from caffe_compat.papers.experiments import Experiment, experiment, experiments
from caffe_compat.papers.record import Record
from caffe_compat.papers.reproduce import Options, Run
from caffe_compat.proto.definitions import read_solver
from caffe_compat.shipped_files import users_or_shipped

from ..figures.kinds import CPU, Finding, Result, Speed, Suite, Training, code_digest
from . import outcomes
from .site import Failed, Site

_TUNING_SECONDS = 20  # before a run's first step
_TRIAL_SCALE, _TRIAL_SETTINGS = 2e-5, ("test_iter=1", "snapshot=0")


class Unavailable(Exception):
    """Something that the job reads is not on this machine."""


class Job(Protocol):
    name: str
    resumes: bool  # whether it keeps its progress when it is stopped

    def is_done(self, results: Sequence[Result], site: Site) -> bool: ...

    def seconds(self, site: Site) -> float:
        """A guess of how long the rest of it will take."""

    def run(self, site: Site) -> Result: ...


class Tests:
    name, resumes = "tests", True

    def is_done(self, results: Sequence[Result], site: Site) -> bool:
        return any(isinstance(r, Suite) and r.code == code_digest() for r in results)

    def seconds(self, site: Site) -> float:
        return 180

    def run(self, site: Site) -> Suite:
        notes = (site.work / f"tests-{code_digest()}.txt").resolve()
        words = ["tests/engine", "--quiet", "-p", outcomes.__name__, f"--outcomes={notes}"]
        if site.trial:
            words.append("--only-first=2")
        elif find_spec("xdist"):  # most of the time is spent compiling kernels
            words.append("--numprocesses=8")
        codes = pytest.ExitCode
        ended = codes.OK, codes.TESTS_FAILED, codes.NO_TESTS_COLLECTED
        site.python("-m", "pytest", *words, allowed=ended, OMP_NUM_THREADS="2")
        found = outcomes.read(notes)
        if not (counts := Counter(found.values())):
            raise Failed("no test was run")
        return Suite(
            device=site.device,
            software=site.software,
            code=code_digest(),
            passed=counts["passed"],
            skipped=counts["skipped"],
            failed=[test for test, outcome in found.items() if outcome == "failed"],
        )


@dataclass
class Bench:
    row: str
    cost: float = 120  # seconds, most of them the peer's compiling
    resumes = False

    @property
    def name(self) -> str:
        return f"speed of {self.row}"

    def is_done(self, results: Sequence[Result], site: Site) -> bool:
        speeds = (r for r in results if isinstance(r, Speed) and r.code == code_digest())
        return any(r.row == self.row or site.trial for r in speeds)  # every row's trial is the same

    def seconds(self, site: Site) -> float:
        return self.cost

    def run(self, site: Site) -> Speed:
        path = (site.work / "speed.json").resolve()
        words = ["gpu", f"^{self.row}$", "--peers", "expert"]
        if site.trial:
            words = ["cpu", "^LeNet train 1 fp32$", "--peers", "plain"]
        site.python("tools/bench", *words, "--json", path)
        (timings,) = json.loads(path.read_bytes()).values()
        setup = {"device": site.device, "software": site.software, "code": code_digest()}
        return Speed(row=self.row, timings=timings, **setup)


@dataclass
class Probe:
    """One of tools/probes. Its subject is a net of tools/bench, or an experiment."""

    probe: str
    subject: str
    cost: float  # seconds
    precision: str = "bf16"
    resumes = False

    @property
    def name(self) -> str:
        return f"{self.probe} of {self.subject} {self.precision}"

    def is_done(self, results: Sequence[Result], site: Site) -> bool:
        findings = (r for r in results if isinstance(r, Finding))
        return any((r.probe, r.code) == (self.name, code_digest()) for r in findings)

    def seconds(self, site: Site) -> float:
        return self.cost

    def run(self, site: Site) -> Finding:
        path, subject = (site.work / "probe.json").resolve(), self.subject
        if listed := experiments().get(subject):
            _make_data(listed, site)
            subject = listed.solver
        words = [self.probe, subject, self.precision, "--project", Path.cwd(), "--json", path]
        site.python("-m", "tools.probes", *words, *(["--trial"] if site.trial else []))
        setup = {"device": site.device, "software": site.software, "code": code_digest()}
        return Finding(probe=self.name, figures=json.loads(path.read_bytes()), **setup)


@dataclass
class Paper:
    """An experiment, whole or as far as `until`. Jobs of one precision share their runs."""

    experiment: str
    ms: float  # a guess, for each iteration
    precision: str = "bf16"
    until: int | None = None
    pinned: bool = False  # only a run on a GPU, and in this precision, answers its question
    resumes = True

    @property
    def name(self) -> str:
        return f"{self.experiment} {self.precision}" + (f" to {self.until}" if self.until else "")

    @property
    def subject(self) -> Experiment:
        return experiment(self.experiment)

    def whole_cost(self) -> float:
        """From nothing, with any run that it continues."""
        return self.ms * (self.until or _max_iter(self.subject.solver))

    def is_done(self, results: Sequence[Result], site: Site) -> bool:
        for result in results:
            if isinstance(result, Training) and result.experiment == self.experiment:
                run = self._plan(site, result.pretrained)
                as_asked = result.precision == self._precision(site) and (
                    site.trial or result.device != CPU
                )
                if (
                    (as_asked or not self.pinned)
                    and result.iterations >= self._target(run)
                    and result.fingerprint == run.fingerprint(result.precision)
                ):
                    return True
        return False

    def seconds(self, site: Site) -> float:
        run = self._plan(site, self._weights(site))
        start = run.resumes_at
        if run.parent and not start:
            start = min(run.parent.resumes_at, run.options.scaled(self.subject.at))
        return _TUNING_SECONDS + max(self._target(run) - start, 0) * self.ms / 1000

    def run(self, site: Site) -> Training:
        subject, weights = self.subject, self._weights(site)
        if subject.pretrained and site.source and not weights:
            raise Unavailable(f"{site.source} has no {subject.pretrained}.safetensors or .pth")
        _make_data(subject, site)
        run = self._plan(site, weights)
        self._clear_unusable(run, self._precision(site))
        words = ["--out", run.options.out, "--precision", self._precision(site)]
        words += ["--until", self.until] if self.until else []
        words += ["--pretrained", weights] if weights else []
        words += ["--scale", _TRIAL_SCALE] if site.trial else ["-gpu", 0]
        words += [f"--set={setting}" for setting in run.options.settings]
        site.caffe_compat("reproduce", self.experiment, *words)
        return Training.of(run, Record.load(run.folder))

    def _precision(self, site: Site) -> str:
        return "fp32" if site.trial and self.precision == "tf32" else self.precision

    def _plan(self, site: Site, weights: str | None) -> Run:
        brief = (_TRIAL_SETTINGS, _TRIAL_SCALE) if site.trial else ()
        return Run(self.subject, 0, Options(site.work / self.precision, None, weights, *brief))

    def _target(self, run: Run) -> int:
        return run.options.scaled(self.until) if self.until else run.definition.param.max_iter

    def _weights(self, site: Site) -> str | None:
        if not (self.subject.pretrained and site.source):
            return None
        paths = (site.source / f"{self.subject.pretrained}{s}" for s in (".safetensors", ".pth"))
        return next(map(str, filter(Path.exists, paths)), None)

    def _clear_unusable(self, run: Run, precision: str) -> None:
        """The queue's own runs of earlier files, and a parent that lacks the snapshot needed."""
        for each in filter(None, (run, run.parent)):
            record = Record.load(each.folder)
            if record and record.fingerprint != each.fingerprint(precision):
                shutil.rmtree(each.folder)
        if run.parent and not run.snapshots():
            at = run.options.scaled(self.subject.at)
            if run.parent.resumes_at > at and at not in run.parent.snapshots():
                shutil.rmtree(run.parent.folder)


def _make_data(subject: Experiment, site: Site) -> None:
    data, source = subject.data, ["--from", site.source] if site.source else []
    if data not in site.absent_data:
        try:
            return site.caffe_compat("data", data, "--pad", subject.pad, *source)
        except Failed as failure:
            site.absent_data.add(data)
            raise Unavailable(str(failure).splitlines()[-1].strip()) from None
    raise Unavailable(f"there is no {data}")


@cache
def _max_iter(solver: str) -> int:
    return read_solver(users_or_shipped(solver)).param.max_iter
