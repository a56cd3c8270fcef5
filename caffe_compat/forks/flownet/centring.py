"""DataAugmentation, as deploy nets use it: to crop, and to subtract the training set's mean."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...layers.base import Layer, register_layer
from ...layers.op import Op
from ...proto.binary import AnyBlob, Shape, blob_shape, blob_to_array, describe
from .ops import Centring


@register_layer("DataAugmentation")
class DataAugmentation(Layer):
    """Its blobs are a count of passes and, with `recompute_mean`, pixels' and channels' means."""

    honours, has_judge = ("augmentation_param",), False

    def setup(self, *shapes: Shape) -> None:
        self.check_images(*shapes)
        options = self.options = self.param.augmentation_param
        self.crops = options.HasField("crop_height") and options.HasField("crop_width")
        size = (options.crop_height, options.crop_width) if self.crops else shapes[0][2:]
        self.shape = (shapes[0][1], *size)
        self.check_size(self.shape)
        is_given = len(options.mean) == 3 and not (options.mean_per_pixel or options.recompute_mean)
        self.values = list(options.mean) if is_given else []
        self.add_blob("passes", (1, 1, 1, 1), learned=False)
        if options.recompute_mean:
            self.add_blob("pixel_means", (1, *self.shape), learned=False)
            self.add_blob("channel_means", (1, self.shape[0], 1, 1), learned=False)
        self.fix_blobs()

    def check_bottoms(self, *shapes: Shape) -> None:
        self.check_images(*shapes)
        item, given = shapes[0][1:], describe(shapes[0])
        if self.crops:
            if item[1] < self.shape[1] or item[2] < self.shape[2]:
                raise self.error(f"its crop is larger than its bottom, {given}")
            item = (item[0], *self.shape[1:])
        if self.options.recompute_mean and item != self.shape:
            raise self.error(f"its bottom is {given}, but its mean is {describe(self.shape)}")
        if self.values and item[0] != 3:
            raise self.error(f"its mean is for 3 channels, but its bottom is {given}")

    def check_blobs(self, blobs: Sequence[AnyBlob], source: str) -> None:
        """As in the fork, a stored mean may be of any size, and either side may have none."""
        shapes, channels = list(map(blob_shape, blobs)), self.shape[0]
        size = shapes[1][-2:] if len(shapes) > 1 else ()
        count, means = [(1, 1, 1, 1)], [(1, channels, *size), (1, channels, 1, 1)]
        if shapes not in ([], count, count + means):
            super().check_blobs(blobs, source)

    def arrays_from(self, blobs: Sequence[AnyBlob], source: str) -> list[Tensor]:
        self.check_blobs(blobs, source)
        arrays = [torch.zeros(spec.shape) for spec in self.blob_specs]
        if len(blobs) >= len(arrays):
            where = str(self.definition.describe(f"in {source}"))
            for array, blob in zip(arrays, blobs, strict=False):
                stored = torch.from_numpy(blob_to_array(blob, where)).view(blob_shape(blob))
                fits = stored.shape == array.shape
                array.copy_(stored if fits else stored.mean((2, 3), keepdim=True))
        return arrays

    @property
    def op_training(self) -> bool:
        return True  # the fork counts the passes of a test too

    def op(self) -> Op:
        mean = {"learning": self.options.recompute_mean, "per_pixel": self.options.mean_per_pixel}
        return Op(Centring, *self.shape, crop=self.crops, values=self.values, **mean)
