"""SegNet's layers."""

from ...layers.base import register_layer
from ...layers.labels import Indexed
from ...layers.neuron import Dropout
from ...layers.op import Op
from ...ops import shaping
from ...proto.binary import Shape, describe
from ...proto.definitions import LayerDefinition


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

    def setup(self, *shapes: Shape) -> None:
        self.limit = 1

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
