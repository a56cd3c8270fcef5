"""The maths that several forks for segmentation and edge detection share."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .loss import Normalization, by_class, item_count, log_losses, normalizer, with_gradient_of
from .tensors import Indices, as_indices, widen


def along_channels(values: Tensor, like: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (like.ndim - 2))


def centred_in_batch(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """x less each channel's mean; that mean; and the biased variance."""
    others = [0, *range(2, x.ndim)]
    mean = x.mean(others, keepdim=True)
    centred = x - mean
    return centred, mean, centred.square().mean(others, keepdim=True)


class ClassWeightedLoss(nn.Module):
    """Cross-entropy, with each term times the weight of its label.

    The normalization "WEIGHTS" divides by the sum of those weights.
    """

    weights: Tensor

    def __init__(
        self,
        weights: Sequence[float],
        ignore_labels: Sequence[int] = (),
        normalization: Normalization | Literal["WEIGHTS"] = "VALID",
        axis: int = 1,
        with_probabilities: bool = False,
    ) -> None:
        super().__init__()
        self.ignore_labels, self.normalization = ignore_labels, normalization
        self.axis, self.with_probabilities = axis, with_probabilities
        self.register_buffer("weights", torch.tensor(weights), persistent=False)

    def forward(self, scores: Tensor, labels: Tensor, indices: Indices = as_indices) -> Any:
        labels, ignored = with_one_ignored(labels, self.ignore_labels)
        arranged, classes, counted = by_class(scores, labels, self.axis, ignored, indices)
        logs, weights = arranged.log_softmax(1), self.weights[classes] * counted
        loss = (log_losses(logs, classes) * weights).sum()
        if self.normalization == "WEIGHTS":
            loss = loss / weights.sum().clamp(min=torch.finfo(torch.float32).tiny)
        else:
            loss = loss / normalizer(counted, ignored, self.normalization)
        return (loss, logs.detach().exp().view(scores.shape)) if self.with_probabilities else loss


def with_one_ignored(labels: Tensor, ignore_labels: Sequence[int]) -> tuple[Tensor, int | None]:
    """The labels with the first of the ignored ones in place of the others, and that one."""
    for other in ignore_labels[1:]:
        labels = labels.masked_fill(labels == other, ignore_labels[0])
    return labels, ignore_labels[0] if ignore_labels else None


def balanced_sigmoid_loss(
    scores: Tensor, targets: Tensor, negative_weight: float = 1, learns_from_others: bool = False
) -> Tensor:
    """In each item, targets of 1 are weighted by the share of 0s, and those of 0 by that of 1s.

    Other targets add nothing to the loss, though with `learns_from_others` they have a gradient.
    """
    rows = widen(scores).reshape(scores.shape[0], -1)
    targets = targets.detach().to(rows.dtype).reshape(rows.shape)
    ones, zeros = targets == 1, targets == 0
    share = ones.sum(1, keepdim=True) / (ones | zeros).sum(1, keepdim=True).clamp(min=1)
    terms = F.binary_cross_entropy_with_logits(rows, targets, reduction="none")
    loss = (terms * (ones * (1 - share) + zeros * (negative_weight * share))).sum()
    if learns_from_others:
        loss = with_gradient_of(loss, loss + (terms * ~(ones | zeros)).sum())
    return loss / item_count(rows)
