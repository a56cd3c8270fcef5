"""PSPNet's BN."""

from collections.abc import Sequence
from typing import ClassVar

from ...layers.base import Layer, register_layer
from ...layers.op import Op
from ...proto.binary import AnyBlob, Shape, blob_shape
from ...proto.schema import FillerParameter
from .ops import MovingNorm


@register_layer("BN")
class BN(Layer):
    """Its blobs are a slope, a bias, and the running mean and variance."""

    honours = ("bn_param",)
    difference = "pspnet's has four blobs, with running statistics"
    caffe_runs_in_place = has_modes = True
    trailing_axes: ClassVar[Shape] = (1, 1)  # of each blob, after 1 x channels

    @classmethod
    def fits_weights(cls, shapes: Sequence[Shape]) -> bool:
        return len(shapes) == 4 and shapes[0][2:] == cls.trailing_axes

    def setup(self, *shapes: Shape) -> None:
        options = self.param.bn_param
        shape = (1, shapes[0][self.axis(1, shapes[0])], *self.trailing_axes)
        self.add_blob("weight", shape, options.slope_filler)
        self.add_blob("bias", shape, options.bias_filler)
        self.add_blob("mean", shape, learned=False)
        self.add_blob("variance", shape, FillerParameter(value=int(options.frozen)), learned=False)
        self.fix_blobs(0 if options.frozen else 2)

    def check_blobs(self, blobs: Sequence[AnyBlob], source: str) -> None:
        """Forks that compute alike store 1 x C or 1 x C x 1 x 1. Either will do."""
        short = self.blob_specs[0].shape[:2]
        if len(blobs) != 4 or not {short, (*short, 1, 1)}.issuperset(map(blob_shape, blobs)):
            super().check_blobs(blobs, source)

    def op(self) -> Op:
        options, shape = self.param.bn_param, self.blob_specs[0].shape
        return Op(
            MovingNorm, *shape, momentum=options.momentum, eps=options.eps, frozen=options.frozen
        )
