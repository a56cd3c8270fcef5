"""`transform_param`: subtract the mean, scale, crop, mirror."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..proto.binary import Shape, describe, read_mean
from ..proto.definitions import LayerDefinition
from ..proto.schema import TRAIN
from ..rng.stream import RandomStream
from .datum import Colour
from .standard import locate_data

# The columns of a plan, which says for each item of a batch what to take and how.
INDEX, ROW, COLUMN, FLIP = range(4)


@dataclass(frozen=True, eq=False)
class Batch:
    """Untransformed records on the net's device, and the plan that makes a batch of them."""

    images: Tensor
    labels: Tensor
    plan: Tensor
    cropped: bool  # if so, the plan's offsets are left to apply to the mean alone


class Transform:
    def __init__(self, layer: LayerDefinition) -> None:
        param = layer.param.transform_param
        if param.force_color and param.force_gray:
            raise layer.error("set force_color or force_gray, not both", "transform_param")
        self.colour: Colour = (
            "colour" if param.force_color else "grey" if param.force_gray else "as stored"
        )
        self.scale: float = param.scale
        self.crop: int = param.crop_size
        self.mirror: bool = param.mirror
        self.random_crop = bool(self.crop) and layer.param.phase == TRAIN
        self.words_per_image = self.mirror + 2 * self.random_crop
        self.has_mean_file: bool = param.HasField("mean_file")
        self.mean = np.array(param.mean_value or [0], np.float32).reshape(-1, 1, 1)
        if self.has_mean_file:
            if param.mean_value:
                raise layer.error("give mean_file or mean_value, not both", "transform_param")
            origin = layer.origin.at("transform_param").at("mean_file")
            self.mean = read_mean(locate_data(origin, param.mean_file))

    def output_shape(self, shape: Shape) -> Shape:
        """The shape that a record of this shape is given. Raises ValueError."""
        channels, height, width = shape
        if self.has_mean_file and self.mean.shape != shape:
            raise ValueError(f"it is {describe(shape)}, but the mean {describe(self.mean.shape)}")
        if len(self.mean) not in (1, channels):
            raise ValueError(f"it has {channels} channel(s), for {len(self.mean)} mean values")
        if self.crop > min(height, width):
            raise ValueError(f"it is {height} x {width}, smaller than crop_size {self.crop}")
        return (channels, self.crop, self.crop) if self.crop else shape

    def draw(self, stream: RandomStream, count: int) -> np.ndarray:
        """A row of random words for each of so many images."""
        return stream.words(count * self.words_per_image).reshape(count, -1)

    def plan(self, words: np.ndarray, indices: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """The crops and mirrors for these words. `sizes` is (height, width), or one per item."""
        plan = np.zeros((len(indices), 4), np.int32)
        plan[:, INDEX] = indices
        if self.mirror:
            plan[:, FLIP] = words[:, 0] & 1
        if self.crop:
            slack = sizes - self.crop
            plan[:, [ROW, COLUMN]] = words[:, -2:] % (slack + 1) if self.random_crop else slack // 2
        return plan

    def apply(self, batch: Batch, mean: Tensor) -> tuple[Tensor, Tensor]:
        """The data and labels of a batch. `mean` is self.mean on the batch's device."""
        index, row, column, flip = batch.plan.unbind(1)
        if self.crop and not batch.cropped:
            images = self._windows(batch.images)[index, row, column]
        else:
            images = batch.images.index_select(0, index)
        if self.crop and self.has_mean_file:
            mean = self._windows(mean[None])[0][row, column]
        data = (images.to(mean.dtype) - mean) * self.scale
        if self.mirror:
            data = torch.where(flip.view(-1, 1, 1, 1) > 0, data.flip(3), data)
        return data, batch.labels.index_select(0, index)

    def _windows(self, images: Tensor) -> Tensor:
        """A view of every crop, indexed by image, row and column."""
        return images.unfold(2, self.crop, 1).unfold(3, self.crop, 1).movedim(1, 3)
