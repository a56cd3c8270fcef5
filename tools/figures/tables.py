"""The docs' tables of results. Each follows a line `<!-- table: NAME -->` of its page."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from caffe_compat.papers.experiments import Experiment, experiments
from caffe_compat.papers.windows import LABELS, spell

from . import ROOT
from .kinds import Finding, Result, Speed, Suite, Training

PAGES = ROOT / "docs/results.md", ROOT / "docs/performance.md"

Rows = Iterator[Sequence[object]]  # the headings first

_RUN = "Iterations", "Run as", "Time", "Commit"
_REPORT_EPOCHS = 10


class Tables:
    def __init__(self, results: Sequence[Result]) -> None:
        self.results = results
        self.current: list[Training] = []
        self.outdated: list[Training] = []
        for result in results:
            if isinstance(result, Training):
                (self.current if result.is_current() else self.outdated).append(result)

    def page(self, path: Path) -> str:
        """The page with its tables made anew."""
        return re.sub(
            r"(<!-- table: (\w+) -->\n)(?:\|.*\n)*",
            lambda found: found[1] + _markdown(getattr(self, found[2])()),
            path.read_text("utf-8"),
        )

    def _runs(
        self, wanted: Callable[[Experiment], object]
    ) -> Iterator[tuple[Experiment, Training | None]]:
        """Each of those experiments with each of its runs, or once with none."""
        for subject in filter(wanted, experiments().values()):
            runs = [run for run in self.current if run.experiment == subject.name]
            yield from ((subject, run) for run in runs or [None])

    def simplenet(self) -> Rows:
        return self._best(self._runs(lambda e: e.published))

    def unpublished(self) -> Rows:
        yield "NAME", "What", "Best", "Last ten", *_RUN
        for subject, run in self._runs(lambda e: not e.published and not e.points):
            ours = (f"{run.best:.2f}", f"{run.last_ten:.2f}", *_how(run)) if run else ["not run"]
            yield f"`{subject.name}`", subject.about, *ours

    def earlier(self) -> Rows:
        listed = experiments()
        return self._best(
            (listed[r.experiment], r) for r in self.outdated if r.experiment in listed
        )

    def _best(self, runs: Iterable[tuple[Experiment, Training | None]]) -> Rows:
        yield "NAME", "Published", "Best", "Last ten", *_RUN
        for subject, run in runs:
            ours = ["not run"]
            if run:
                ours = [_beside(run.best, subject.published), f"{run.last_ten:.2f}", *_how(run)]
            yield f"`{subject.name}`", subject.published or "", *ours

    def windows(self) -> Rows:
        yield "NAME", "Iterations", "Whose", *map(str.capitalize, LABELS.values())
        for subject in experiments().values():
            for window in subject.windows:
                theirs = (spell(figure, getattr(window, figure)) for figure in LABELS)
                yield f"`{subject.name}`", window, "the authors'", *theirs
                for run in self.current:
                    if run.experiment == subject.name and (
                        means := run.windows.get(str(window.end))
                    ):
                        ours = (spell(f, *means[f]) if f in means else "" for f in LABELS)
                        yield "", "", f"ours, {_setup(run)}, at {run.commit}", *ours

    def report(self) -> Rows:
        yield "NAME", "Published", "Epoch 1", "Epoch 5", "Epoch 10", *_RUN
        for subject, run in self._runs(lambda e: e.points):
            published = {point.iteration: point.published for point in subject.points}
            epoch, ours = max(published) // _REPORT_EPOCHS, ["not run"]
            if run:
                scores = {n * epoch: run.tests.get(str(n * epoch)) for n in (1, 5, _REPORT_EPOCHS)}
                ours = [_beside(score, published.get(i)) for i, score in scores.items()]
                ours += _how(run)
            yield f"`{subject.name}`", ", ".join(f"{p:g}" for p in published.values()), *ours

    def speeds(self) -> Rows:
        yield "Row", "Ours", "Peer", "Ratio", "Run on", "Commit"
        for speed in (each for each in self.results if isinstance(each, Speed)):
            (_, ours), *peers = ((who, timing["step"]) for who, timing in speed.timings.items())
            for who, step in peers:
                figures = f"{ours:#.4g}", f"{step:#.4g}, {who}", f"{step / ours:.2f}x"
                yield (
                    speed.row,
                    *figures,
                    _noted(f"{speed.device}, {speed.software}", speed),
                    speed.commit,
                )

    def probes(self) -> Rows:
        yield "Probe", "Chief figures", "Run on", "Commit"
        findings = [each for each in self.results if isinstance(each, Finding)]
        for each in findings:
            setup = _noted(f"{each.device}, {each.software}", each)
            yield each.probe, each.summary, setup, each.commit
        if not findings:
            yield "", "no run on record"

    def tests(self) -> Rows:
        yield "Tests", "Passed", "Failed", "Skipped", "Run on", "Commit"
        suite = next((each for each in self.results if isinstance(each, Suite)), None)
        if suite:
            counts = suite.passed, len(suite.failed), suite.skipped
            yield (
                "`tests/engine`",
                *counts,
                _noted(f"{suite.device}, {suite.software}", suite),
                suite.commit,
            )
        else:
            yield "`tests/engine`", "no run on record"


def _beside(score: float | None, published: float | None) -> str:
    if score is None:
        return ""
    return f"{score:.2f}" + (f" ({score - published:+.2f})" if published else "")


def _setup(run: Training) -> str:
    flags = [f"`--set {setting}`" for setting in run.settings]
    flags += [f"`--pretrained {run.pretrained}`"] if run.pretrained else []
    return ", ".join([f"{run.precision} on {run.device}", f"seed {run.seed}", *flags])


def _noted(text: str, result: Result) -> str:
    return f"{text}; {result.note}" if result.note else text


def _how(run: Training) -> list[str]:
    time = f"{run.seconds:.0f} s" if run.seconds < 600 else f"{run.seconds / 60:.0f} min"
    return [f"{run.iterations:,}", _noted(_setup(run), run), time, run.commit]


def _markdown(rows: Rows) -> str:
    headings, *body = rows
    lines = []
    for row in headings, *body:
        cells = [str(cell).replace("|", r"\|") for cell in row] + [""] * (len(headings) - len(row))
        lines.append("|" + "".join(f" {cell} |" if cell else " |" for cell in cells) + "\n")
    lines.insert(1, "|---" * len(headings) + "|\n")
    return "".join(lines)
