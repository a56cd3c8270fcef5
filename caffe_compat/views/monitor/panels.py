"""Which of a run's curves are shown, under what label, and with which others."""

import re
from collections import Counter
from collections.abc import Iterator

from .logs import RATE, TRAIN_LOSS, Curve, Measure, Run

LOSS, ACCURACY, OTHER, LEARNING_RATE = "loss", "accuracy", "other outputs", "learning rate"


def shown(run: Run) -> Iterator[tuple[Measure, Curve, str]]:
    """Training first. A net's only loss is its total, and is not drawn twice."""
    losses = Counter(m.net for m, curve in run.curves.items() if curve.is_loss and m.is_output)
    for measure, curve in sorted(run.curves.items(), key=lambda c: c[0].net != "train"):
        total = TRAIN_LOSS._replace(net=measure.net)
        if measure == total and losses[measure.net] <= 1:
            yield measure, curve, f"{measure.net} loss"
        elif curve.is_loss and losses[measure.net] == 1 and total in run.curves:
            continue
        elif not run.is_element(measure):
            yield measure, curve, run.label(measure)


def panel_of(measure: Measure, curve: Curve) -> str:
    if measure == RATE:
        return LEARNING_RATE
    if curve.is_loss:
        return LOSS
    # A log does not say which layer made an output, so this goes by the usual names.
    if re.search(r"acc|top.?\d", measure.name, re.IGNORECASE):
        return ACCURACY
    return LOSS if "loss" in measure.name.lower() else OTHER
