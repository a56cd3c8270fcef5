"""Losses and accuracy. Labels may be floats, and need only the right count."""

import math
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .tensors import Indices, as_indices, widen

Normalization = Literal["VALID", "FULL", "BATCH_SIZE", "NONE"]

MAX_LOG_LOSS = -math.log(torch.finfo(torch.float32).tiny)  # Caffe floors a probability at FLT_MIN
MIN_PROBABILITY = 1e-20  # Caffe's floor in the losses other than SoftmaxWithLoss


def with_gradient_of(value: Tensor, other: Tensor) -> Tensor:
    """Caffe limits some values without stopping their gradients."""
    return value.detach() + (other - other.detach())


def item_count(x: Tensor) -> Any:
    """The batch size as a divisor. Unlike len and max, this leaves it free in an export."""
    return torch.sym_max(x.shape[0], 1)


def is_counted(labels: Tensor, ignore_label: int | None) -> Tensor:
    if ignore_label is None:
        return torch.ones_like(labels, dtype=torch.bool)
    return widen(labels).trunc() != ignore_label


def normalizer(counted: Tensor, ignore_label: int | None, mode: Normalization) -> Tensor | int:
    """What a sum is divided by. The first axis of `counted` is the batch."""
    if mode == "VALID" and ignore_label is not None:
        return counted.sum().clamp(min=1)
    if mode == "NONE":
        return 1
    return item_count(counted if mode == "BATCH_SIZE" else counted.flatten())


def by_class(
    scores: Tensor, labels: Tensor, axis: int, ignore_label: int | None, indices: Indices
) -> tuple[Tensor, Tensor, Tensor]:
    """Scores as (outer, class, inner); labels and whether they count as (outer, 1, inner)."""
    outer, inner = math.prod(scores.shape[:axis]), math.prod(scores.shape[axis + 1 :])
    labels = labels.reshape(outer, 1, inner)
    counted = is_counted(labels, ignore_label)
    classes = indices(labels if ignore_label is None else labels * counted, scores.shape[axis])
    return widen(scores).reshape(outer, scores.shape[axis], inner), classes, counted


def log_losses(logs: Tensor, classes: Tensor) -> Tensor:
    """Minus each label's log probability, from tensors as `by_class` arranges them."""
    terms = -logs.gather(1, classes)
    return with_gradient_of(terms.clamp(max=MAX_LOG_LOSS), terms)


def softmax_loss(
    scores: Tensor,
    labels: Tensor,
    matrix: Tensor | None = None,
    axis: int = 1,
    ignore_label: int | None = None,
    normalization: Normalization = "VALID",
    with_probabilities: bool = False,
    indices: Indices = as_indices,
) -> Any:
    """Cross-entropy. With an infogain matrix, the sum of -matrix[label, j] * log softmax[j]."""
    arranged, classes, counted = by_class(scores, labels, axis, ignore_label, indices)
    logs = arranged.log_softmax(1)
    if matrix is None:
        terms = log_losses(logs, classes)
    else:
        rows = matrix.detach().to(logs).reshape(logs.shape[1], logs.shape[1])
        weights = F.embedding(classes[:, 0], rows).transpose(1, 2)
        floored = with_gradient_of(logs.clamp(min=math.log(MIN_PROBABILITY)), logs)
        terms = -(weights * floored).sum(1, keepdim=True)
    terms = terms if ignore_label is None else terms.where(counted, 0)
    loss = terms.sum() / normalizer(counted, ignore_label, normalization)
    return (loss, logs.detach().exp().reshape(scores.shape)) if with_probabilities else loss


class InfogainLoss(nn.Module):
    """`softmax_loss` with these options and a fixed matrix."""

    matrix: Tensor

    def __init__(self, classes: int, **options: Any) -> None:
        super().__init__()
        self.options = options
        self.register_buffer("matrix", torch.eye(classes))

    def forward(self, scores: Tensor, labels: Tensor, indices: Indices = as_indices) -> Any:
        return softmax_loss(scores, labels, self.matrix, **self.options, indices=indices)


def by_item(x: Tensor, labels: Tensor, indices: Indices) -> tuple[Tensor, Tensor]:
    """A row of values and one label for each item."""
    rows = widen(x).reshape(x.shape[0], math.prod(x.shape[1:]))
    return rows, indices(labels, rows.shape[1]).view(x.shape[0], 1)


def logistic_loss(probabilities: Tensor, labels: Tensor, indices: Indices = as_indices) -> Tensor:
    rows, classes = by_item(probabilities, labels, indices)
    right = rows.gather(1, classes)
    terms = -with_gradient_of(right.clamp(min=MIN_PROBABILITY), right).log()
    return terms.sum() / item_count(rows)


def hinge_loss(
    scores: Tensor, labels: Tensor, squared: bool = False, indices: Indices = as_indices
) -> Tensor:
    """One class against all the others."""
    rows, classes = by_item(scores, labels, indices)
    margins = (1 + rows * torch.ones_like(rows).scatter(1, classes, -1)).relu()
    return (margins.square() if squared else margins).sum() / item_count(rows)


def differences(a: Tensor, b: Tensor) -> Tensor:
    return widen(a) - widen(b).reshape(a.shape)


def euclidean_loss(a: Tensor, b: Tensor) -> Tensor:
    return differences(a, b).square().sum() / (2 * item_count(a))


def sigmoid_loss(
    scores: Tensor,
    targets: Tensor,
    ignore_label: int | None = None,
    normalization: Normalization = "BATCH_SIZE",
) -> Tensor:
    scores = widen(scores)
    targets = targets.detach().to(scores.dtype).reshape(scores.shape)
    counted = is_counted(targets, ignore_label)
    terms = F.binary_cross_entropy_with_logits(scores, targets, reduction="none")
    return terms.where(counted, 0).sum() / normalizer(counted, ignore_label, normalization)


def contrastive_loss(
    a: Tensor, b: Tensor, similar: Tensor, margin: float = 1, legacy: bool = False
) -> Tensor:
    """Draws similar pairs together, and pushes the others at least `margin` apart."""
    squares = differences(a, b).square()[..., None].flatten(1).sum(1)
    if legacy:
        apart = (margin - squares).relu()
    else:
        distance = squares.detach().sqrt()
        shortfall = (margin - distance).relu()
        # Caffe adds 1e-4, so that the gradient is finite where the two coincide.
        apart = with_gradient_of(shortfall.square(), -shortfall / (distance + 1e-4) * squares)
    return squares.where(is_counted(similar.reshape(-1), 0), apart).sum() / (2 * item_count(a))


def smooth_l1_loss(a: Tensor, b: Tensor, *weights: Tensor, sigma: float = 1) -> Tensor:
    """Any first weights multiply the differences, and any second ones the terms."""
    inner, outer, *_ = *(widen(each.detach()).reshape(a.shape) for each in weights), 1, 1
    errors = differences(a, b) * inner
    terms = F.smooth_l1_loss(errors, torch.zeros_like(errors), reduction="none", beta=1 / sigma**2)
    return (terms * outer).sum() / item_count(a)


def top_k_accuracy(
    scores: Tensor,
    labels: Tensor,
    k: int = 1,
    axis: int = 1,
    ignore_label: int | None = None,
    with_classes: bool = False,
    indices: Indices = as_indices,
) -> Any:
    """Of equal scores the higher class ranks first. `with_classes` adds each class's accuracy."""
    scores, classes, counted = by_class(scores.detach(), labels, axis, ignore_label, indices)
    own, numbers = scores.gather(1, classes), torch.arange(scores.shape[1], device=scores.device)
    ahead = (scores > own) | ((numbers[:, None] > classes) & ~(scores < own))
    right = counted & (ahead.sum(1, keepdim=True) < k)
    overall = right.sum() / counted.sum()
    if not with_classes:
        return overall
    members = counted & (numbers[:, None] == classes)
    return overall, (members & right).sum((0, 2)) / members.sum((0, 2)).clamp(min=1)
