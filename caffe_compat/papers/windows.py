"""A run's means over the windows for which the authors' logs give theirs."""

from collections.abc import Callable, Sequence
from pathlib import Path

from ..views.monitor.logs import read_runs
from ..views.monitor.windows import Mean, Window, window_means
from .experiments import LoggedWindow

# By a window's end, and then as in LABELS.
Means = dict[int, dict[str, Mean]]

# LoggedWindow's figures, and what a log calls them.
LABELS = {"accuracy": "test accuracy", "test_loss": "test loss", "train_loss": "train loss"}


def logged_means(log: Path, windows: Sequence[LoggedWindow], scaled: Callable[[int], int]) -> Means:
    """Of those windows that the run has passed through. Accuracy is in percent."""
    if not windows or not log.exists():
        return {}
    run = read_runs([log])[-1]  # any before it stopped without a snapshot
    reached = max(max(curve.points) for curve in run.curves.values())
    means = {}
    for window in windows:
        if scaled(window.end) <= reached:
            found = window_means(run, Window(scaled(window.start), scaled(window.end)))
            means[window.end] = {
                figure: _times(found[label], 100 if figure == "accuracy" else 1)
                for figure, label in LABELS.items()
                if label in found
            }
    return means


def _times(mean: Mean, factor: int) -> Mean:
    return Mean(factor * mean.value, mean.margin and factor * mean.margin, mean.samples)


def spell(figure: str, value: float, margin: float | None = None) -> str:
    """Such as `92.63 ± 0.24` for an accuracy, or `0.0738 ± 0.014` for a loss."""
    digits, margin_digits = (".2f", ".2f") if figure == "accuracy" else ("#.3g", "#.2g")
    return f"{value:{digits}}" + ("" if margin is None else f" ± {margin:{margin_digits}}")
