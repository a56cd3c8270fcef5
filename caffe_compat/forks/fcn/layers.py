"""A Crop that lines its first bottom up with its second."""

from collections.abc import Sequence

from ...layers import shaping
from ...layers.base import register_layer
from ...proto.definitions import LayerDefinition, NetDefinition
from .alignment import aligning_offsets


@register_layer("CROP")
@register_layer("Crop")
class Crop(shaping.Crop):
    """Its offsets follow from the layers before it, where BVLC Caffe's would be 0."""

    difference = (
        "bvlc's crops from the corner, and the others centre the crop as the layers before it "
        "call for. A crop_param with an offset settles it too"
    )

    @classmethod
    def fits(cls, layer: LayerDefinition) -> bool:
        return not layer.param.HasField("crop_param")

    @classmethod
    def contests(cls, layer: LayerDefinition, net: NetDefinition) -> bool:
        """In a net that upsamples, a crop from the corner is seldom what was meant."""
        try:
            upsamples = any(each.param.type == "Deconvolution" for each in net.layers)
            return upsamples and any(aligning_offsets(layer, net.layers))
        except ValueError:
            return False

    @classmethod
    def complete(cls, layer: LayerDefinition, layers: Sequence[LayerDefinition]) -> None:
        if cls.fits(layer) and len(layer.param.bottom) == 2:
            try:
                offsets = aligning_offsets(layer, layers)
            except ValueError as cause:
                raise layer.error(f"it cannot be aligned: {cause}") from None
            layer.param.crop_param.offset.extend(offsets)
