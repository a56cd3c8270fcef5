"""Losses."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..proto.binary import Shape, blob_to_array, describe, read_binary
from ..proto.schema import BlobProto, Message, enum_name
from .base import Layer, register_layer, widen
from .labels import Classifying, Indexed, is_counted

# Caffe floors a probability at FLT_MIN, so no term of a softmax loss exceeds 87.3365.
MAX_LOG_LOSS = -math.log(torch.finfo(torch.float32).tiny)
_MIN_PROBABILITY = 1e-20  # its floor in the other log losses


def _valued(value: Tensor, gradient_of: Tensor) -> Tensor:
    """One term's value with another's gradient: Caffe's floors do not stop its gradients."""
    return value.detach() + (gradient_of - gradient_of.detach())


def items(x: Tensor) -> Any:
    """The batch size as a divisor. Unlike len and max, this leaves it free in an export."""
    return torch.sym_max(x.shape[0], 1)


def _normalizer(options: Message, counted: Tensor, default: str) -> Tensor | int:
    """What a sum is divided by. The first axis of `counted` is the batch."""
    mode = enum_name(options, "normalization") if options.HasField("normalization") else default
    if options.HasField("normalize") and not options.HasField("normalization"):
        mode = "VALID" if options.normalize else "BATCH_SIZE"
    if mode == "VALID" and options.HasField("ignore_label"):
        return counted.sum().clamp(min=1)
    return 1 if mode == "NONE" else items(counted if mode == "BATCH_SIZE" else counted.flatten())


class LogLoss(Classifying):
    """A loss on softmax(x). A second top gives those probabilities."""

    is_loss = True

    def terms(self, log_probabilities: Tensor, classes: Tensor, *more: Tensor) -> Tensor:
        raise NotImplementedError

    def normalizer(self, counted: Tensor) -> Tensor | int:
        return _normalizer(self.param.loss_param, counted, "VALID")

    def forward(self, x: Tensor, labels: Tensor, *more: Tensor) -> tuple[Tensor, ...]:
        scores, classes, counted = self.arrange(x, labels)
        log_probabilities = scores.log_softmax(1)
        terms = self.terms(log_probabilities, classes, *more)
        loss = terms.where(counted, 0).sum() / self.normalizer(counted)
        if len(self.param.top) < 2:
            return (loss,)
        return loss, log_probabilities.detach().exp().reshape(x.shape)


@register_layer("SoftmaxWithLoss")
class SoftmaxWithLoss(LogLoss):
    """-Σ log softmax(x)[label], over a normalizer."""

    def setup(self, *shapes: Shape) -> None:
        self.set_classes(self.param.softmax_param.axis, shapes[0], self.param.loss_param)

    def terms(self, log_probabilities: Tensor, classes: Tensor, *more: Tensor) -> Tensor:
        terms = -log_probabilities.gather(1, classes)
        return _valued(terms.clamp(max=MAX_LOG_LOSS), terms)


@register_layer("InfogainLoss")
class InfogainLoss(LogLoss):
    """-Σ H[label, j] log softmax(x)[j]. H is a third bottom, or read from `source`."""

    bottoms = (2, 3)
    matrix: Tensor

    def setup(self, *shapes: Shape) -> None:
        options = self.param.infogain_loss_param
        self.set_classes(options.axis, shapes[0], self.param.loss_param)
        if len(shapes) < 3:
            path = (
                self.definition.origin.at("infogain_loss_param").at("source").find(options.source)
            )
            matrix = blob_to_array(read_binary(path, BlobProto(), "binaryproto"), str(path))
            self.register_buffer("matrix", torch.from_numpy(matrix), persistent=False)

    def terms(self, log_probabilities: Tensor, classes: Tensor, *more: Tensor) -> Tensor:
        matrix = (more[0].detach() if more else self.matrix).to(log_probabilities)
        if matrix.numel() != self.classes**2:
            raise self.error(f"its matrix is {describe(matrix.shape)}, for {self.classes} classes")
        weights = matrix.reshape(self.classes, -1)[classes[:, 0]].transpose(1, 2)
        floored = log_probabilities.clamp(min=math.log(_MIN_PROBABILITY))
        return -(weights * _valued(floored, log_probabilities)).sum(1, keepdim=True)


class RowLoss(Indexed):
    """A loss on one row of values and one label for each item, divided by their number."""

    bottoms = (2, 2)
    is_loss = True
    fault = Classifying.fault

    def terms(self, rows: Tensor, classes: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor, labels: Tensor) -> Tensor:
        if x.shape[:1] != (labels.numel(),):
            shapes = f"{describe(x.shape)} and {describe(labels.shape)}"
            raise self.error(f"it needs one label for each item, but its bottoms are {shapes}")
        rows = widen(x).reshape(x.shape[0], math.prod(x.shape[1:]))
        classes = self.indices(labels, rows.shape[1]).view(x.shape[0], 1)
        return self.terms(rows, classes).sum() / items(x)


@register_layer("MultinomialLogisticLoss")
class MultinomialLogisticLoss(RowLoss):
    """-log p[label], of probabilities."""

    def terms(self, rows: Tensor, classes: Tensor) -> Tensor:
        right = rows.gather(1, classes)
        return -_valued(right.clamp(min=_MIN_PROBABILITY), right).log()


@register_layer("HingeLoss")
class HingeLoss(RowLoss):
    """Σ max(0, 1 - t x) over all classes, t being 1 at the label and -1 elsewhere; L2 squares."""

    def terms(self, rows: Tensor, classes: Tensor) -> Tensor:
        margins = (1 + rows * torch.ones_like(rows).scatter(1, classes, -1)).relu()
        return (
            margins.square() if enum_name(self.param.hinge_loss_param, "norm") == "L2" else margins
        )


class PairLoss(Layer):
    """A loss on two bottoms, which need only the same number of items and of values."""

    bottoms = (2, 2)
    is_loss = True

    def paired(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        if not a.ndim or a.shape[:1] != b.shape[:1] or a.numel() != b.numel():
            shapes = f"{describe(a.shape)} and {describe(b.shape)}"
            raise self.error(f"its bottoms must hold as many items, of one size, but are {shapes}")
        return widen(a), widen(b).reshape(a.shape)


@register_layer("EuclideanLoss")
class EuclideanLoss(PairLoss):
    """Σ(a - b)² / 2N."""

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.sub(*self.paired(a, b)).square().sum() / (2 * items(a))


@register_layer("SigmoidCrossEntropyLoss")
class SigmoidCrossEntropyLoss(PairLoss):
    """The cross-entropy of each sigmoid(x) with its target, summed and by default divided by N."""

    def forward(self, x: Tensor, targets: Tensor) -> Tensor:
        options, (x, targets) = self.param.loss_param, self.paired(x, targets.detach())
        counted = is_counted(
            targets, options.ignore_label if options.HasField("ignore_label") else None
        )
        terms = F.binary_cross_entropy_with_logits(x, targets, reduction="none")
        return terms.where(counted, 0).sum() / _normalizer(options, counted, "BATCH_SIZE")


@register_layer("ContrastiveLoss")
class ContrastiveLoss(PairLoss):
    """Σ (d² if similar, else max(margin - d, 0)²) / 2N; or max(margin - d², 0) if legacy."""

    bottoms = (3, 3)

    def forward(self, a: Tensor, b: Tensor, similar: Tensor) -> Tensor:
        options = self.param.contrastive_loss_param
        squares = torch.sub(*self.paired(a, b)).square()[..., None].flatten(1).sum(1)
        if similar.numel() != a.shape[0]:
            raise self.error(
                f"its third bottom, {describe(similar.shape)}, is not of {len(a)} labels"
            )
        if options.legacy_version:
            apart = (options.margin - squares).relu()
        else:
            distance = squares.detach().sqrt()
            shortfall = (options.margin - distance).relu()
            # Caffe adds 1e-4, so that the gradient is finite where the two coincide.
            apart = _valued(shortfall.square(), -shortfall / (distance + 1e-4) * squares)
        return squares.where(is_counted(similar.reshape(-1), 0), apart).sum() / (2 * items(a))
