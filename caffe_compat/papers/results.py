"""Tables and curves of experiments, beside the published figures."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import fmean, stdev

from rich import box
from rich.table import Column, Table

from .experiments import Experiment
from .record import Record
from .windows import LABELS, Means, spell

Results = Sequence[tuple[Experiment, Sequence[Record]]]


def _table(*headings: str) -> Table:
    return Table(*(Column(heading, overflow="fold") for heading in headings), box=box.SIMPLE_HEAD)


def list_table(subjects: Iterable[Experiment]) -> Table:
    table = _table("experiment", "published %", "what")
    for subject in subjects:
        points = ", ".join(f"{point.published:g} ({point.label})" for point in subject.points)
        table.add_row(subject.name, points or _figure(subject.published), subject.about)
    return table


def results_table(results: Results, scaled: Callable[[int], int]) -> Table:
    table = _table("experiment", "test accuracy %", "published", "ours", "runs", "time")
    for subject, records in results:
        rows = [
            ("best test", subject.published, [record.best for record in records]),
            ("mean of last 10", None, [record.last_ten for record in records]),
        ]
        for point in subject.points:
            tests = (record.tests.get(scaled(point.iteration)) for record in records)
            rows.append((point.label, point.published, [t for t in tests if t is not None]))
        first = [subject.name, str(len(records)), f"{fmean(r.seconds for r in records):.0f} s"]
        for i, (measure, published, scores) in enumerate(rows):
            name, runs, time = first if i == 0 else ("", "", "")
            table.add_row(name, measure, _figure(published), _spread(scores), runs, time)
    return table


def windows_table(results: Iterable[tuple[Experiment, Sequence[Means]]]) -> Table:
    """The authors' means beside those of each of our runs, with their 95% intervals."""
    table = _table("experiment", "iterations", "mean", "authors' log", "ours")
    for subject, runs in results:
        for window in subject.windows:
            first = [subject.name, str(window)]
            for figure, label in LABELS.items():
                means = (run.get(window.end, {}).get(figure) for run in runs)
                ours = "\n".join(spell(figure, mean.value, mean.margin) for mean in means if mean)
                theirs = spell(figure, getattr(window, figure))
                table.add_row(*first, label, theirs, ours or "not reached")
                first = ["", ""]
    return table


def _figure(published: float | None) -> str:
    return "" if published is None else f"{published:g}"


def _spread(scores: Sequence[float]) -> str:
    """The mean and, of several runs, the standard deviation."""
    if not scores:
        return "not tested"
    return f"{fmean(scores):.2f}" + (f" ± {stdev(scores):.2f}" if len(scores) > 1 else "")


def plot_curves(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure  # slow to import

    figure = Figure(figsize=(9, 5), layout="constrained")
    axes, lows, highs = figure.subplots(), [], []
    for i, (subject, records) in enumerate(results):
        for n, record in enumerate(records):
            iterations, scores = zip(*sorted(record.tests.items()), strict=True)
            axes.plot(iterations, scores, color=f"C{i}", lw=1, label=None if n else subject.name)
            # The first tests are near chance, and would flatten the rest.
            lows.append(sorted(scores)[min(len(scores) // 10 + 1, len(scores) - 1)])
            highs.append(record.best)
        if published := subject.points[-1].published if subject.points else subject.published:
            axes.axhline(published, color=f"C{i}", lw=1, linestyle="--")
            lows.append(published)
            highs.append(published)
    margin = 0.05 * (max(highs) - min(lows)) + 0.1
    axes.set(xlabel="iteration", ylabel="test accuracy, % (dashed: published)")
    axes.set_ylim(min(lows) - margin, max(highs) + margin)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=120)
