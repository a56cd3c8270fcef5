"""Losses and accuracy. Labels may be floats, and need only the right count."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor


def with_gradient_of(value: Tensor, other: Tensor) -> Tensor:
    """Caffe limits some values without stopping their gradients."""
    return value.detach() + (other - other.detach())


def counted_labels(labels: Tensor, ignore_label: int | None) -> Tensor:
    if ignore_label is None:
        return torch.ones_like(labels, dtype=torch.bool)
    return labels.long() != ignore_label


def by_class(
    scores: Tensor, labels: Tensor, axis: int, ignore_label: int | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Scores as (outer, class, inner); labels and whether they count as (outer, 1, inner)."""
    outer, inner = scores.shape[:axis].numel(), scores.shape[axis + 1 :].numel()
    labels = labels.reshape(outer, 1, inner).long()
    counted = counted_labels(labels, ignore_label)
    return scores.reshape(outer, scores.shape[axis], inner), labels * counted, counted


def normalized(terms: Tensor, counted: Tensor, normalization: str) -> Tensor:
    """The sum of the terms that count, over their number (VALID) or another."""
    total = terms.where(counted, 0).sum()
    if normalization == "VALID":
        return total / counted.sum().clamp(min=1)
    divisors = {"FULL": counted.numel(), "BATCH_SIZE": len(counted), "NONE": 1}
    return total / max(divisors[normalization], 1)


def softmax_loss(
    scores: Tensor,
    labels: Tensor,
    axis: int = 1,
    ignore_label: int | None = None,
    normalization: str = "VALID",
) -> Tensor:
    """Cross-entropy. No term exceeds 87.3365, the loss of the smallest float32 probability."""
    scores, labels, counted = by_class(scores, labels, axis, ignore_label)
    terms = -scores.log_softmax(1).gather(1, labels)
    return normalized(with_gradient_of(terms.clamp(max=87.336544), terms), counted, normalization)


def infogain_loss(
    scores: Tensor,
    labels: Tensor,
    matrix: Tensor,
    axis: int = 1,
    ignore_label: int | None = None,
    normalization: str = "VALID",
) -> Tensor:
    """The sum over j of -matrix[label, j] * log softmax(scores)[j]."""
    scores, labels, counted = by_class(scores, labels, axis, ignore_label)
    rows = matrix.detach().to(scores).reshape(scores.shape[1], -1)
    logs = scores.log_softmax(1)
    logs = with_gradient_of(logs.clamp(min=math.log(1e-20)), logs)
    terms = -(rows[labels[:, 0]].mT * logs).sum(1, keepdim=True)
    return normalized(terms, counted, normalization)


def sigmoid_loss(
    scores: Tensor,
    targets: Tensor,
    ignore_label: int | None = None,
    normalization: str = "BATCH_SIZE",
) -> Tensor:
    targets = targets.detach().reshape_as(scores).to(scores)
    terms = F.binary_cross_entropy_with_logits(scores, targets, reduction="none")
    return normalized(terms, counted_labels(targets, ignore_label), normalization)


def per_item(terms: Tensor) -> Tensor:
    return terms.sum() / max(len(terms), 1)


def logistic_loss(probabilities: Tensor, labels: Tensor) -> Tensor:
    right = probabilities[..., None].flatten(1).gather(1, labels.reshape(-1, 1).long())
    return per_item(-with_gradient_of(right.clamp(min=1e-20), right).log())


def hinge_loss(scores: Tensor, labels: Tensor, power: int = 1) -> Tensor:
    """One class against all the others."""
    scores = scores[..., None].flatten(1)
    signs = 2 * F.one_hot(labels.reshape(-1).long(), scores.shape[1]) - 1
    return per_item((1 - signs * scores).relu() ** power)


def euclidean_loss(a: Tensor, b: Tensor) -> Tensor:
    return per_item((a - b.reshape_as(a)).square()) / 2


def contrastive_loss(
    a: Tensor, b: Tensor, similar: Tensor, margin: float = 1.0, legacy: bool = False
) -> Tensor:
    """Draws similar pairs together, and pushes the others at least `margin` apart."""
    squares = (a - b.reshape_as(a))[..., None].flatten(1).square().sum(1)
    if legacy:
        apart = (margin - squares).relu()
    else:
        distances = squares.detach().sqrt()
        lack = (margin - distances).relu()
        apart = with_gradient_of(lack.square(), -lack * squares / (distances + 1e-4))
    return per_item(squares.where(similar.reshape(-1).long() != 0, apart)) / 2


def smooth_l1_loss(
    a: Tensor, b: Tensor, inner: Tensor | None = None, outer: Tensor | None = None, sigma: float = 1
) -> Tensor:
    """The `inner` weights multiply the differences, and the `outer` ones the terms."""
    errors = a - b.reshape_as(a)
    errors = errors if inner is None else errors * inner.detach().reshape_as(a)
    terms = F.smooth_l1_loss(errors, torch.zeros_like(errors), reduction="none", beta=sigma**-2)
    return per_item(terms if outer is None else terms * outer.detach().reshape_as(a))


def class_hits(
    scores: Tensor, labels: Tensor, k: int, axis: int, ignore_label: int | None
) -> tuple[Tensor, Tensor]:
    """For each class, how many of its labels are among the top k scores, and how many there are.

    Of equal scores the higher class ranks first.
    """
    scores, labels, counted = by_class(scores, labels, axis, ignore_label)
    own, classes = scores.gather(1, labels), torch.arange(scores.shape[1]).to(labels)[:, None]
    ranks = torch.where(classes > labels, ~(scores < own), scores > own).sum(1, keepdim=True)
    present = counted & (classes == labels)
    return (present & (ranks < k)).sum((0, 2)), present.sum((0, 2))


def top_k_accuracy(
    scores: Tensor, labels: Tensor, k: int = 1, axis: int = 1, ignore_label: int | None = None
) -> Tensor:
    hits, counts = class_hits(scores, labels, k, axis, ignore_label)
    return hits.sum() / counts.sum()


def class_accuracies(
    scores: Tensor, labels: Tensor, k: int = 1, axis: int = 1, ignore_label: int | None = None
) -> Tensor:
    hits, counts = class_hits(scores, labels, k, axis, ignore_label)
    return hits / counts.clamp(min=1)
