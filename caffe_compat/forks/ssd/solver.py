"""`eval_type: "detection"`: a test gives the mean average precision."""

from collections.abc import Iterator

import numpy as np
import torch

from ...engine.runner import Pass
from ...glog import log
from ...graph.net import Net
from ...proto.definitions import SolverDefinition
from ...solver.extensions import Extension, register_extension
from ...solver.report import Score

_CHOICES = {
    "eval_type": ("classification", "detection"),
    "ap_version": ("11point", "101point", "MaxIntegral", "Integral"),  # 101 is Cascade R-CNN's
}


@register_extension
class Evaluation(Extension):
    honours = ("eval_type", "ap_version", "show_per_class_result")

    def __init__(self, definition: SolverDefinition) -> None:
        super().__init__(definition)
        for field, choices in _CHOICES.items():
            if getattr(self.param, field) not in choices:
                raise definition.error(f"{field} must be one of {', '.join(choices)}", field)

    def summary(self, net: Net) -> "MeanAveragePrecision | None":
        if self.param.eval_type != "detection":
            return None
        if any(net.shapes[value][3:] != (5,) for value in net.outputs.values()):
            cause = "for this, each output of a test net must be DetectionEvaluate's"
            raise self.definition.error(cause, "eval_type")
        return MeanAveragePrecision(self.param.ap_version, self.param.show_per_class_result)


class MeanAveragePrecision:
    def __init__(self, version: str, shows_classes: bool) -> None:
        self._version, self._shows_classes = version, shows_classes
        self._passes: list[Pass] = []

    def add(self, result: Pass) -> None:
        outputs = {name: rows.to("cpu", copy=True) for name, rows in result.outputs.items()}
        self._passes.append(Pass(result.loss.to("cpu", copy=True), outputs))

    def mean(self) -> Pass:
        if not self._passes:
            return Pass(torch.tensor(torch.nan), {})
        means = {
            name: self._over_classes(np.vstack([x.outputs[name][0, 0] for x in self._passes]))
            for name in self._passes[0].outputs
        }
        return Pass(torch.stack([x.loss for x in self._passes]).mean(), means)

    def lines(self, mean: Pass) -> Iterator[str]:
        return (f"{name} = {value.item():g}" for name, value in mean.outputs.items())

    def score(self, mean: Pass) -> Score | None:
        return next((Score(x.item(), is_accuracy=True) for x in mean.outputs.values()), None)

    def _over_classes(self, rows: np.ndarray) -> torch.Tensor:
        """A class that has no objects, or no detections, counts as 0."""
        totals, found = rows[rows[:, 0] < 0], rows[rows[:, 3] + rows[:, 4] > 0]
        found, precisions = found[np.argsort(-found[:, 2], kind="stable")], []
        for label in np.unique(totals[:, 1]):
            right, objects = found[found[:, 1] == label, 3], totals[totals[:, 1] == label, 2].sum()
            precisions.append(average_precision(right, int(objects), self._version))
            if not len(right):
                log.warning(f"Missing true_pos for label: {label:g}")
            elif self._shows_classes:
                log.info(f"class{label:g}: {precisions[-1]:g}")
        return torch.tensor(precisions).mean()


def average_precision(right: np.ndarray, objects: int, version: str) -> float:
    """`right` says of each detection, best first, whether it found an object."""
    if not len(right) or not objects:
        return 0.0
    hits = right.cumsum(dtype=np.float64)
    # The fork's recalls are single floats, so that 7 of 10 falls short of 0.7.
    recall = (hits / objects).astype(np.float32).astype(np.float64)
    precision = hits / np.arange(1, len(hits) + 1)
    best_ahead = np.maximum.accumulate(precision[::-1])[::-1]
    if version.endswith("point"):
        steps = int(version.removesuffix("point")) - 1
        places = recall.searchsorted(np.arange(steps + 1) / steps)
        return float(np.append(best_ahead, 0)[places].mean())
    if version == "MaxIntegral":  # the fork weighs each step by the precision before it
        precision = np.append(best_ahead[0], best_ahead[:-1])
    return float(precision @ np.diff(recall, prepend=0))
