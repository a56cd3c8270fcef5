"""The losses of Faster R-CNN and R-FCN, which can give each place's loss as well."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...ops.loss import (
    Normalization,
    by_class,
    differences,
    log_losses,
    normalizer,
    with_gradient_of,
)
from ...ops.tensors import Indices, as_indices, widen


def place_softmax_loss(
    scores: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    axis: int = 1,
    ignore_label: int | None = None,
    normalization: Normalization = "VALID",
    divisor: float = 1,
    tops: int = 1,
    indices: Indices = as_indices,
) -> Any:
    """Cross-entropy; then the probabilities, and each label's loss. VALID sums any weights."""
    arranged, classes, counted = by_class(scores, labels, axis, ignore_label, indices)
    logs = arranged.log_softmax(1)
    terms = log_losses(logs, classes).where(counted, 0)
    total = normalizer(counted, ignore_label, normalization)
    if weights is not None:
        weights = widen(weights.detach()).reshape(terms.shape).where(counted, 0)
        terms = terms * weights
        if normalization == "VALID":
            total = weights.sum().where(weights.sum() != 0, 1)
    loss = terms.sum() / (total * divisor)
    if tops == 1:
        return loss
    probabilities = logs.detach().exp().reshape(scores.shape)
    return (loss, probabilities, terms.detach().reshape(labels.shape))[:tops]


def place_smooth_l1_loss(
    a: Tensor,
    b: Tensor,
    weights: Tensor | None = None,
    normalization: Normalization = "VALID",
    divisor: float = 1,
    tops: int = 1,
) -> Any:
    """The smooth L1 loss of weights (a - b); then its sum over each place's channels."""
    errors = differences(a, b)
    if weights is not None:  # the forks leave them out of the chain rule
        errors = with_gradient_of(errors * weights.reshape(a.shape), errors)
    terms = F.smooth_l1_loss(errors, torch.zeros_like(errors), reduction="none")
    places = terms.reshape(*a.shape, *[1] * (4 - a.ndim)).sum(1, keepdim=True)
    loss = places.sum() / (normalizer(places, None, normalization) * divisor)
    return (loss, places.detach()) if tops > 1 else loss
