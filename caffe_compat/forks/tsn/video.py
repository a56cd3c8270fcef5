"""VideoData with its crops, and the layers that join and part the batches of MPI's processes."""

from itertools import product
from typing import ClassVar

import numpy as np
from torch import Tensor, nn

from ...data.clips import whole_number
from ...data.datum import resize_image
from ...data.feed import Position
from ...data.image_list import read_image
from ...data.pairs import Line
from ...layers.base import MANY, Layer, register_layer
from ...layers.op import Op
from ...layers.pairs import PairSource
from ...proto.binary import Shape, describe
from ...proto.schema import enum_name
from ...rng.stream import RandomStream

_SCALES = (1, 0.875, 0.75, 0.66)
# In quarters of the room that a crop leaves: the corners and the centre, and `more_fix_crop`'s.
_PLACES = ((0, 0), (0, 4), (4, 0), (4, 4), (2, 2))
_MORE_PLACES = ((0, 2), (4, 2), (2, 0), (2, 4), (1, 1), (1, 3), (3, 1), (3, 3))
_CROP_WORDS = 4  # for the mirror, the size and the corner


@register_layer("VideoData")
class VideoData(PairSource):
    """`new_length` frames from each of a video's `num_segments` parts, stacked as channels.

    They start at random in TRAIN, and at the middle in TEST.
    """

    options_name = "video_data_param"
    honours: ClassVar[tuple[str, ...]] = (
        options_name,
        "transform_param.fix_crop",
        "transform_param.more_fix_crop",
        "transform_param.multi_scale",
        "transform_param.scale_ratios",
        "transform_param.max_distort",
        "transform_param.is_flow",
    )
    difference = "TSN's reads a video's length from the list, and stacks frames as channels"

    def read_options(self) -> None:
        options, crops = self.options, self.param.transform_param
        self.size = self.size_option("new_height", "new_width")
        if not (options.new_length and options.num_segments):
            raise self.error("new_length and num_segments must be positive", self.options_name)
        if crops.max_distort < 0 or not all(0 < ratio <= 1 for ratio in crops.scale_ratios):
            cause = "scale_ratios must be above 0 and up to 1, and max_distort at least 0"
            raise self.error(cause, "transform_param")
        self.is_flow = enum_name(options, "modality") == "FLOW"
        usual = "flow_%c_%04d.jpg" if self.is_flow else "image_%04d.jpg"
        self.pattern: str = options.name_pattern or usual
        try:
            self.names(1)
        except (TypeError, ValueError, OverflowError):
            cause = f"name_pattern must have the form of {usual}"
            raise self.error(cause, self.options_name, "name_pattern") from None
        self.frames: int = options.new_length  # of each segment
        self.words_per_item = _CROP_WORDS + options.num_segments

    @property
    def columns(self) -> list[str]:
        return ["a folder of frames", "their number", "a label"]

    def start(self, stream: RandomStream) -> Position:
        """With the fork's draws, so that a seed gives its order of videos and its fillers."""
        crops = self.param.transform_param
        random = crops.mirror or (self.training and crops.crop_size)
        drawn = random, self.options.shuffle, True, random
        _, order_seed, seed, _ = (stream.word() if each else 0 for each in drawn)
        return Position(seed, order_seed=order_seed)

    def item_shapes(self, height: int, width: int) -> list[Shape]:
        crop = self.param.transform_param.crop_size
        depth = 2 if self.is_flow else 1 if self.options.grayscale else 3
        sides = (crop, crop) if crop else self.size if all(self.size) else (height, width)
        return [(depth * self.frames * self.options.num_segments, *sides), (1, 1, 1)]

    def item(self, line: Line, words: list[int]) -> list[np.ndarray]:
        count, label = map(whole_number, line.words[1:3])
        span = count // self.options.num_segments
        choices, segments = span - self.options.new_length + 1, []
        for i in range(self.options.num_segments):
            word = words[_CROP_WORDS + i]
            if choices < 1:
                offset = self.offset_if_short(i * span)
            else:
                offset = i * span + (word % choices if self.training else choices // 2)
            segments.append(self.segment(line.words[0], offset + 1, word))
        return [self.transformed(np.concatenate(segments), words), np.full((1, 1, 1), label)]

    def offset_if_short(self, start: int) -> int:
        """Where to read a segment that starts here, and has fewer than `new_length` frames."""
        return 0

    def names(self, number: int) -> list[str]:
        """The names of a frame's files."""
        if self.is_flow:
            return [self.pattern % (axis, number) for axis in "xy"]
        return [self.pattern % number]

    def frame(self, folder: str, number: int) -> np.ndarray:
        colour = not (self.is_flow or self.options.grayscale)
        paths = (f"{folder}/{name}" for name in self.names(number))
        images = (read_image(path, self.listing.path, colour) for path in paths)
        return np.concatenate([resize_image(image, *self.size) for image in images])

    def segment(self, folder: str, first: int, word: int) -> np.ndarray:
        return np.concatenate([self.frame(folder, first + i) for i in range(self.frames)])

    def horizontal(self, channels: int) -> slice:
        """The channels of flow that a mirror reverses."""
        return slice(0, channels, 2)

    def transformed(self, planes: np.ndarray, words: list[int]) -> np.ndarray:
        options, mean = self.param.transform_param, self.transform.mean
        fits = mean.shape == planes.shape if options.mean_file else not len(planes) % len(mean)
        if not fits:
            raise ValueError(f"it is {describe(planes.shape)}, but the mean {describe(mean.shape)}")
        if crop := options.crop_size:
            top, left, height, width = self.window(planes.shape[1:], words)
            planes = planes[:, top : top + height, left : left + width]
            if (height, width) != (crop, crop):
                planes = np.concatenate([resize_image(plane[None], crop, crop) for plane in planes])
            if options.mean_file:
                mean = (mean if options.multi_scale else mean[:, top:, left:])[:, :crop, :crop]
        planes, mirrored = planes.astype(np.float32), options.mirror and words[0] % 2
        if mirrored and options.is_flow:
            across = self.horizontal(len(planes))
            planes[across] = 255 - planes[across]
        mean = np.tile(mean, (len(planes) // len(mean), 1, 1))
        planes = (planes - mean) * np.float32(options.scale)
        return planes[..., ::-1] if mirrored else planes

    def window(self, sides: Shape, words: list[int]) -> tuple[int, int, int, int]:
        """A crop's top, left, height and width, before it is resized to crop_size."""
        options = self.param.transform_param
        height = width = crop = options.crop_size
        if crop > min(sides):
            raise ValueError(f"it is {describe(sides)}, smaller than crop_size {crop}")
        if not self.training:
            return (sides[0] - crop) // 2, (sides[1] - crop) // 2, crop, crop
        if options.multi_scale:
            scaled = np.float32(min(sides)) * np.array(options.scale_ratios or _SCALES, np.float32)
            lengths = [crop if abs(int(n) - crop) < 3 else max(int(n), 1) for n in scaled]
            pairs = product(enumerate(lengths), repeat=2)
            sizes = [(h, w) for (i, h), (j, w) in pairs if abs(i - j) <= options.max_distort]
            height, width = sizes[words[1] % len(sizes)]
        down, across = sides[0] - height, sides[1] - width
        if not options.fix_crop:
            return words[2] % (down + 1), words[3] % (across + 1), height, width
        places = _PLACES + _MORE_PLACES * options.more_fix_crop
        row, column = places[words[2] % len(places)]
        return down // 4 * row, across // 4 * column, height, width


@register_layer("Gather")
@register_layer("Scatter")
class Gather(Layer):
    """Each bottom as its top, as in the fork with one process: each rank runs the whole net."""

    bottoms = tops = (1, MANY)

    def setup(self, *shapes: Shape) -> None:
        if len(shapes) != len(self.param.top):
            raise self.error("it needs as many bottoms as tops")

    def op(self) -> Op:
        return Op(nn.Identity).for_each()

    def forward(self, *bottoms: Tensor) -> tuple[Tensor, ...]:
        return bottoms
