"""The data layer and the loss that HED has, and that RCF changed a little."""

import numpy as np

from ...data.datum import resize_image
from ...data.pairs import Line, check_alike, cut
from ...layers.loss import PairLoss
from ...layers.pairs import PairSource
from ...proto.binary import Shape
from ...proto.definitions import LayerDefinition, NetDefinition
from ...proto.upgrade_v0 import TRANSFORM_FIELDS


def is_later_than_hed(net: NetDefinition) -> bool:
    """Whether it uses what Caffe gained after HED's fork left it, and before RCF's did."""
    return any(
        param.type == "AutoCrop" or param.HasField("crop_param") or param.convolution_param.dilation
        for param in (layer.param for layer in net.whole)
    )


class EdgeSource(PairSource):
    """Images and their edge maps. Crops are random in TEST too."""

    options_name = "image_data_param"

    def read_options(self) -> None:
        options = self.param.transform_param
        self.warn_of_unused(TRANSFORM_FIELDS)
        self.size = self.size_option("new_height", "new_width")
        self.crop = options.crop_size, options.crop_size
        self.words_per_item = options.mirror + 2 * all(self.crop)

    def targets(self, shares: np.ndarray) -> np.ndarray:
        """From an edge map's values, as shares of white."""
        raise NotImplementedError

    def item(self, line: Line, words: list[int]) -> list[np.ndarray]:
        image = self.listing.image(line, 0, self.options.is_color)
        check_alike(image, edges := self.listing.image(line, 1, colour=False))
        image, edges = resize_image(image, *self.size), resize_image(edges, *self.size)
        arrays = [self.centred(image), self.targets(edges / np.float32(255))]
        mirrored = self.transform.mirror and words.pop(0) % 2
        return cut(arrays, self.crop, words, mirrored)

    def item_shapes(self, height: int, width: int) -> list[Shape]:
        size = next(filter(all, (self.crop, self.size)), (height, width))
        return [(3 if self.options.is_color else 1, *size), (1, *size)]


class EdgeLoss(PairLoss):
    """A sigmoid cross-entropy in which edges, though few, count as much as the background."""

    @classmethod
    def fits(cls, layer: LayerDefinition) -> bool:
        return not layer.param.loss_param.ListFields()

    def setup(self, *shapes: Shape) -> None:
        if not self.fits(self.definition):
            raise self.error("this fork's class-balanced loss takes no loss_param", "loss_param")
