"""video-caffe's layers."""

from pathlib import Path

import numpy as np

from ...data.clips import video_frames, whole_number
from ...data.image_list import listed_path, read_image
from ...data.pairs import Line
from ...layers.base import Layer, register_layer
from ...layers.clips import ClipSource
from ...layers.convolution import Convolution
from ...proto.binary import Shape
from ..c3d.layers import ClipPooling


def _window(layer: Layer, block: str, bottom: Shape) -> list[Shape]:
    """The kernel, stride and pad."""
    options, axes, window = getattr(layer.param, block), len(bottom) - 2, []
    for field, least in ("kernel_shape", 1), ("stride_shape", 1), ("pad_shape", 0):
        sizes = tuple(getattr(options, field).dim) or (least,) * axes * (field != "kernel_shape")
        if len(sizes) != axes or not all(least <= size < 2**31 for size in sizes):
            cause = f"{field} needs a size of at least {least} for each of {axes} axes"
            raise layer.error(cause, block, field)
        window.append(sizes)
    return window


@register_layer("NdConvolution")
class NdConvolution(Convolution):
    honours, has_judge, computes_as = ("convolution_param",), False, Convolution

    def setup(self, *shapes: Shape) -> None:
        options = self.param.convolution_param
        window = _window(self, "convolution_param", shapes[0])
        options.kernel_size[:], options.stride[:], options.pad[:] = window
        super().setup(*shapes)


@register_layer("NdPooling")
class NdPooling(ClipPooling):
    honours, has_judge = ("pooling_param",), False

    def setup(self, *shapes: Shape) -> None:
        kernel, self.stride, self.pad = _window(self, self.block, shapes[0])
        self.kernel = () if self.param.pooling_param.global_pooling else kernel


@register_layer("VideoData")
class VideoData(ClipSource):
    """Consecutive frames of a video, or of a folder's image_0001.jpg on."""

    honours = ("video_data_param",)
    difference = "video-caffe's counts frames from 1, and names a folder's image_0001.jpg"

    def read_options(self) -> None:
        super().read_options()
        self.channels = 3 if self.options.is_color else 1

    @property
    def columns(self) -> list[str]:
        return ["a video's path", "the first frame", "a label"]

    def item(self, line: Line, words: list[int]) -> list[np.ndarray]:
        listing, colour = self.listing.path, self.options.is_color
        path = listed_path(self.listing.root + line.words[0], listing)
        first, label = map(whole_number, line.words[1:3])
        if Path(path).is_file():
            first = max(first - 2, 0)  # the fork seeks one frame too early
            frames = video_frames(path, range(first, first + self.length), colour)
        else:
            names = (f"{path}/image_{first + i:04}.jpg" for i in range(self.length))
            frames = (read_image(name, listing, colour) for name in names)
        return [self.clip(frames, words), np.array(label)]
