"""SegNet's layers."""

from collections.abc import Sequence

from ...layers.base import Layer, register_layer
from ...layers.labels import Indexed
from ...layers.loss import SoftmaxWithLoss
from ...layers.neuron import Dropout
from ...layers.op import Op
from ...ops import shaping
from ...ops.segmentation import ClassWeightedLoss
from ...proto.binary import Shape, describe
from ...proto.definitions import LayerDefinition
from ...proto.schema import enum_name
from . import data  # noqa: F401
from .ops import SegNetNorm


@register_layer("Dropout")
class BayesianDropout(Dropout):
    """With `sample_weights_test`, it drops in TEST too."""

    honours = ("dropout_param.sample_weights_test",)

    @classmethod
    def fits(cls, layer: LayerDefinition) -> bool:
        return bool(layer.param.dropout_param.sample_weights_test)

    def setup(self, *shapes: Shape) -> None:
        if self.param.dropout_param.sample_weights_test:
            self.training = self.phase_is_fixed = True
        super().setup(*shapes)


@register_layer("Upsample")
class Upsample(Indexed):
    """Undoes a max pooling, whose mask is its second bottom."""

    bottoms = (2, 2)
    honours = ("upsample_param",)

    def check_bottoms(self, *shapes: Shape) -> None:
        if len(shapes[0]) != 4 or shapes[1] != shapes[0]:
            given = " and ".join(map(describe, shapes))
            raise self.error(f"it needs a bottom of four axes and a mask alike, not {given}")

    def op(self) -> Op:
        options = self.param.upsample_param
        return Op(
            shaping.unpool,
            scale=(options.scale_h or options.scale, options.scale_w or options.scale),
            trim=(int(options.pad_out_h), int(options.pad_out_w)),
            size=(options.upsample_h, options.upsample_w),
        )


@register_layer("BN")
class BN(Layer):
    """In LEARN, the default even in TEST, it uses the batch's statistics; in INFERENCE, none."""

    tops = (1, 3)
    honours = ("bn_param",)
    difference = "segnet's has two blobs, and keeps no statistics"
    caffe_runs_in_place = True

    @classmethod
    def fits_weights(cls, shapes: Sequence[Shape]) -> bool:
        return len(shapes) == 2

    def setup(self, *shapes: Shape) -> None:
        options = self.param.bn_param
        self.normalizes = enum_name(options, "bn_mode") == "LEARN"
        if len(self.param.top) > 1 and not self.normalizes:
            raise self.error("in INFERENCE it has no statistics for further tops", ("top", 1))
        self.channels = shapes[0][self.axis(1, shapes[0])]
        self.add_blob("weight", (1, self.channels, 1, 1), options.scale_filler)
        self.add_blob("bias", (1, self.channels, 1, 1), options.shift_filler)

    def op(self) -> Op:
        return Op(SegNetNorm, self.channels, normalizes=self.normalizes, tops=len(self.param.top))


@register_layer("SoftmaxWithLoss")
class WeightedSoftmaxWithLoss(SoftmaxWithLoss):
    """With `weight_by_label_freqs`, each label's term is multiplied by its `class_weighting`."""

    honours = ("loss_param.weight_by_label_freqs", "loss_param.class_weighting")

    @classmethod
    def fits(cls, layer: LayerDefinition) -> bool:
        return bool(layer.param.loss_param.weight_by_label_freqs)

    def setup(self, *shapes: Shape) -> None:
        super().setup(*shapes)
        weights = self.param.loss_param.class_weighting
        if self.fits(self.definition):
            if len(weights) != self.classes:
                counts = f"{self.classes} classes, not {len(weights)}"
                raise self.error(f"give class_weighting for each of {counts}", "loss_param")
            self.hold_op_buffers()

    def op(self) -> Op:
        plain, weights = super().op(), list(self.param.loss_param.class_weighting)
        if not self.fits(self.definition):
            return plain
        ignored = plain.options.pop("ignore_label")
        return Op(ClassWeightedLoss, weights, [ignored] * (ignored is not None), **plain.options)
