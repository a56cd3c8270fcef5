"""Losses."""

import math
from typing import Any

import torch
from torch import Tensor

from ..ops import loss as ops
from ..proto.binary import Shape, blob_to_array, describe, read_binary
from ..proto.schema import BlobProto, LossParameter, enum_name
from .base import Layer, register_layer
from .labels import Classifying, Indexed, ignored_label
from .op import Op


def counting_options(options: LossParameter, default: str) -> dict[str, Any]:
    """An op's options from a loss_param. The older `normalize` gives way to `normalization`."""
    mode = default
    if options.HasField("normalization"):
        mode = enum_name(options, "normalization")
    elif options.HasField("normalize"):
        mode = "VALID" if options.normalize else "BATCH_SIZE"
    return {"ignore_label": ignored_label(options), "normalization": mode}


class LogLoss(Classifying):
    """A loss on softmax(x). A second top gives those probabilities."""

    is_loss = True

    def op(self) -> Op:
        counting, tops = counting_options(self.param.loss_param, "VALID"), len(self.param.top)
        return Op(ops.softmax_loss, axis=self.class_axis, **counting, with_probabilities=tops > 1)


@register_layer("SoftmaxWithLoss")
class SoftmaxWithLoss(LogLoss):
    """-Σ log softmax(x)[label], over a normalizer."""

    def setup(self, *shapes: Shape) -> None:
        self.set_classes(self.param.softmax_param.axis, shapes[0], self.param.loss_param)

    def normalizer(self, counted: Tensor) -> Tensor | int:
        return ops.normalizer(counted, *counting_options(self.param.loss_param, "VALID").values())


@register_layer("InfogainLoss")
class InfogainLoss(LogLoss):
    """-Σ H[label, j] log softmax(x)[j]. H is a third bottom, or read from `source`."""

    bottoms = (2, 3)

    def setup(self, *shapes: Shape) -> None:
        options = self.param.infogain_loss_param
        self.set_classes(options.axis, shapes[0], self.param.loss_param)
        if len(shapes) < 3:
            origin = self.definition.origin.at("infogain_loss_param").at("source")
            path = origin.find(options.source)
            matrix = blob_to_array(read_binary(path, BlobProto(), "binaryproto"), str(path))
            self.register_buffer("matrix", torch.from_numpy(matrix), persistent=False)

    def check_bottoms(self, *shapes: Shape) -> None:
        super().check_bottoms(*shapes)
        matrix = shapes[2] if len(shapes) > 2 else self.get_buffer("matrix").shape
        if math.prod(matrix) != self.classes**2:
            raise self.error(f"its matrix is {describe(matrix)}, for {self.classes} classes")

    def op(self) -> Op:
        op, is_given = super().op(), len(self.param.bottom) > 2
        return op if is_given else Op(ops.InfogainLoss, self.classes, **op.options)

    def op_tensors(self) -> dict[str, Tensor]:
        if len(self.param.bottom) > 2:
            return {}
        return {"matrix": self.get_buffer("matrix").view(self.classes, -1)}


class RowLoss(Indexed):
    """A loss on one row of values and one label for each item, divided by their number."""

    bottoms = (2, 2)
    is_loss = True
    fault = Classifying.fault

    def check_bottoms(self, *shapes: Shape) -> None:
        if shapes[0][:1] != (math.prod(shapes[1]),):
            given = " and ".join(map(describe, shapes))
            raise self.error(f"it needs one label for each item, but its bottoms are {given}")


@register_layer("MultinomialLogisticLoss")
class MultinomialLogisticLoss(RowLoss):
    """-log p[label], of probabilities."""

    def op(self) -> Op:
        return Op(ops.logistic_loss)


@register_layer("HingeLoss")
class HingeLoss(RowLoss):
    """Σ max(0, 1 - t x) over all classes, t being 1 at the label and -1 elsewhere; L2 squares."""

    def op(self) -> Op:
        return Op(ops.hinge_loss, squared=enum_name(self.param.hinge_loss_param, "norm") == "L2")


class PairLoss(Layer):
    """A loss on bottoms that need only the same number of items and of values."""

    bottoms = (2, 2)
    is_loss = True

    def check_bottoms(self, *shapes: Shape) -> None:
        a, *others = shapes
        for b in others:
            if not a or a[:1] != b[:1] or math.prod(a) != math.prod(b):
                given = f"{describe(a)} and {describe(b)}"
                cause = f"its bottoms must hold as many items, of one size, but are {given}"
                raise self.error(cause)


@register_layer("EuclideanLoss")
class EuclideanLoss(PairLoss):
    """Σ(a - b)² / 2N."""

    def op(self) -> Op:
        return Op(ops.euclidean_loss)


@register_layer("SigmoidCrossEntropyLoss")
class SigmoidCrossEntropyLoss(PairLoss):
    """The cross-entropy of each sigmoid(x) with its target, summed and by default divided by N."""

    def op(self) -> Op:
        return Op(ops.sigmoid_loss, **counting_options(self.param.loss_param, "BATCH_SIZE"))


@register_layer("ContrastiveLoss")
class ContrastiveLoss(PairLoss):
    """Σ (d² if similar, else max(margin - d, 0)²) / 2N; or max(margin - d², 0) if legacy."""

    bottoms = (3, 3)

    def check_bottoms(self, *shapes: Shape) -> None:
        a, b, similar = shapes
        super().check_bottoms(a, b)
        if math.prod(similar) != a[0]:
            raise self.error(f"its third bottom, {describe(similar)}, is not of {a[0]} labels")

    def op(self) -> Op:
        options = self.param.contrastive_loss_param
        return Op(ops.contrastive_loss, margin=options.margin, legacy=options.legacy_version)
