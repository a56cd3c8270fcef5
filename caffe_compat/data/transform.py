"""`transform_param`: subtract the mean, scale, crop, mirror."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..proto.binary import Shape, describe, read_mean
from ..proto.definitions import LayerDefinition
from ..proto.schema import TRAIN
from ..rng.stream import Twister
from .datum import Colour
from .standard import locate_data

# The columns of a Batch's plan that hold the top left corner of each crop.
PLAN_CORNER = slice(1, 3)


@dataclass(frozen=True, eq=False)
class Batch:
    """Untransformed records on the net's device, and the plan that makes a batch of them."""

    images: Tensor
    labels: Tensor
    plan: Tensor  # for each item: its index in `images`, its crop's row and column, 1 if mirrored
    cropped: bool  # whether `images` are cropped already, so that only the mean is left to crop


class Transform:
    """Subtract the mean, scale, crop, and mirror at random."""

    def __init__(
        self,
        mean: np.ndarray | Sequence[float] = (0,),  # an image, or a value for each channel
        scale: float = 1,
        crop: int = 0,
        random_crop: bool = False,
        mirror: bool = False,
        colour: Colour = "as stored",
    ) -> None:
        self.has_mean_file = np.ndim(mean) == 3
        self.mean = np.array(mean, np.float32, ndmin=3)
        if not self.has_mean_file:
            self.mean = self.mean.reshape(-1, 1, 1)
        self.scale, self.crop, self.random_crop, self.mirror = scale, crop, random_crop, mirror
        self.colour = colour
        self.words_per_image = mirror + 2 * random_crop  # of the random stream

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

    def draw(self, stream: Twister, count: int) -> np.ndarray:
        """A row of random words for each of so many images."""
        return stream.words(count * self.words_per_image).reshape(count, -1)

    def plan(self, words: np.ndarray, indices: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """The crops and mirrors for these words. `sizes` is (height, width), or one per item."""
        plan = np.zeros((len(indices), 4), np.int32)
        plan[:, 0] = indices
        if self.mirror:
            plan[:, 3] = words[:, 0] & 1
        if self.crop:
            slack = sizes - self.crop
            plan[:, PLAN_CORNER] = words[:, -2:] % (slack + 1) if self.random_crop else slack // 2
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


def transform_options(layer: LayerDefinition) -> dict[str, Any]:
    """A Transform's arguments, apart from a mean file, and without those left at their defaults."""
    param = layer.param.transform_param
    if param.force_color and param.force_gray:
        raise layer.error("set force_color or force_gray, not both", "transform_param")
    if param.HasField("mean_file") and param.mean_value:
        raise layer.error("give mean_file or mean_value, not both", "transform_param")
    options = {
        "mean": list(param.mean_value),
        "crop": param.crop_size,
        "random_crop": bool(param.crop_size) and layer.param.phase == TRAIN,
        "mirror": param.mirror,
        "colour": "colour" if param.force_color else "grey" if param.force_gray else None,
    }
    scale = {"scale": param.scale} if param.scale != 1 else {}
    return scale | {name: value for name, value in options.items() if value}


def transform_of(layer: LayerDefinition) -> Transform:
    options, param = transform_options(layer), layer.param.transform_param
    if param.HasField("mean_file"):
        origin = layer.origin.at("transform_param").at("mean_file")
        options["mean"] = read_mean(locate_data(origin, param.mean_file))
    return Transform(**options)
