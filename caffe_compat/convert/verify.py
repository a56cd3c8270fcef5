"""Running a source and its conversion on the same random input."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch

from ..errors import CaffeError, printable
from ..files import StrPath
from ..graph.net import Net
from ..graph.passes import downstream
from ..layers.normalization import BatchNorm
from ..proto.binary import describe
from .samples import DRAWS, Arrays, sample

# Loads what was written and runs it. Inputs and outputs go by Caffe's blob names.
Run = Callable[[Arrays], Arrays]

TOLERANCE = 1e-4  # of a blob's largest value
# Rounding can change a few of these layers' decisions outright, and all that follows from them.
_DECIDING = ("ArgMax", "Threshold", "DetectionOutput", "Filter")
_LEAST_PROBABILITY = 1e-30


@dataclass(frozen=True)
class _Expected:
    values: np.ndarray
    before: float  # the largest value among its layer's bottoms
    is_softmax: bool
    is_decided: bool

    @property
    def is_telling(self) -> bool:
        """Not overflowed, saturated or constant, which a wrong conversion could be as well."""
        values, saturated = self.values, self.is_softmax and self.before > 60
        varies = values.size == 1 or values.min(initial=np.inf) < values.max(initial=-np.inf)
        return bool(np.isfinite(values).all() and values.any() and varies and not saturated)

    def difference(self, result: np.ndarray) -> float:
        """As a share of the largest value, wherever the source's is finite."""
        finite = np.isfinite(self.values)
        ours, theirs = (each[finite].astype(np.float64) for each in (self.values, result))
        if not ours.size:
            return 0
        # Large values that cancel leave their rounding in a small result.
        errors = np.abs(ours - theirs) / (max(np.abs(ours).max(), self.before / 100) or 1)
        if self.is_softmax:  # the logarithms give back the scores, however small the probabilities
            logs = [np.log(np.maximum(each, _LEAST_PROBABILITY)) for each in (ours, theirs)]
            errors = np.maximum(errors, np.abs(logs[0] - logs[1]) / max(self.before, 1))
        errors[np.isnan(errors)] = np.inf
        return float(
            np.quantile(errors, 0.95, method="higher") if self.is_decided else errors.max()
        )


@dataclass(frozen=True)
class Trial:
    inputs: Arrays
    expected: dict[str, _Expected]

    @property
    def is_telling(self) -> bool:
        return all(blob.is_telling for blob in self.expected.values())


def blobs_of(net: Net, inputs: Arrays) -> Arrays:
    """The last value of every blob. With its net given, this is a Run."""
    last = net.last_values()
    values = _values(net, inputs, set(last.values()))
    return {name: values[value] for name, value in last.items()}


@torch.no_grad()
def _values(net: Net, inputs: Arrays, wanted: set[int]) -> dict[int, np.ndarray]:
    # Two nets would draw other numbers, so Dropout and stochastic pooling act as in TEST.
    for layer in net.sequence:
        layer.training &= isinstance(layer, BatchNorm)
    net.noise.stream.reseed(0)
    values = {value: torch.from_numpy(inputs[name].copy()) for name, value in net.inputs.items()}
    net.observer = lambda value, top: values.update({value: top} if value in wanted else {})
    carried = [(layer, state) for layer in net.sequence if (state := layer.carried())]
    blobs = (learnable.blob for learnable in net.learnables)
    statistics = [(x, x.clone()) for x in blobs if not isinstance(x, torch.nn.Parameter)]
    try:
        net.evaluate(dict(values))
    finally:
        net.observer = None
        for layer, state in carried:  # so that each trial is a first pass
            layer.resume(state)
        for blob, before in statistics:
            blob.copy_(before)
    return {value: tensor.numpy() for value, tensor in values.items()}


def trials(net: Net, batches: Sequence[int | None], every_blob: bool = False) -> list[Trial]:
    """The net's outputs at each batch size, or at its own size if it cannot take one of them."""
    found = []
    for batch in batches:
        with suppress(CaffeError, RuntimeError):
            found.append(_best_trial(net, batch, every_blob))
    return found if len(found) == len(batches) else [*found, _best_trial(net, None, every_blob)]


def _best_trial(net: Net, batch: int | None, every_blob: bool) -> Trial:
    """On the first kind of random input whose outputs would show a wrong conversion."""
    for draw in DRAWS:
        trial = trial_on(net, sample(net, batch, draw), every_blob)
        if every_blob or trial.is_telling:
            break
    return trial


def trial_on(net: Net, inputs: Arrays, every_blob: bool) -> Trial:
    wanted = set((net.last_values() if every_blob else net.outputs).values())
    read = {x for node in net.nodes if not wanted.isdisjoint(node.tops) for x in node.bottoms}
    values, expected = _values(net, inputs, wanted | read), {}
    decided = downstream(net, lambda node: node.type in _DECIDING)
    for node in net.nodes:
        for top in wanted.intersection(node.tops):
            before = max((_peak(values[bottom]) for bottom in node.bottoms), default=0)
            blob = _Expected(values[top], before, node.type == "Softmax", node in decided)
            expected[net.names[top]] = blob
    return Trial(inputs, expected)


def _peak(values: np.ndarray) -> float:
    return float(np.abs(values).max(initial=0, where=np.abs(values) < 1e38))


def verify(found: Sequence[Trial], run: Run, path: StrPath, every_blob: bool = False) -> float:
    """The largest difference. With `every_blob`, blobs that the result lacks are passed over."""
    largest = 0.0
    for trial in found:
        for name, difference in _differences(trial, run(trial.inputs), path, every_blob):
            if difference > TOLERANCE:
                raise CaffeError(
                    f'{path}: not written, as "{printable(name)}" differs from the source\'s: the '
                    f"largest difference is {difference:.3g}, and the tolerance {TOLERANCE:g}"
                )
            largest = max(largest, difference)
    return largest


def _differences(
    trial: Trial, results: Arrays, path: StrPath, every_blob: bool
) -> Iterator[tuple[str, float]]:
    for name, expected in trial.expected.items():
        result, shape = results.get(name), expected.values.shape
        if result is not None and result.shape == shape:
            yield name, expected.difference(result)
        elif result is not None or not every_blob:
            got = "missing" if result is None else describe(result.shape)
            cause = f'its "{printable(name)}" is {got}, and the source\'s {describe(shape)}'
            raise CaffeError(f"{path}: not written, as {cause}")
