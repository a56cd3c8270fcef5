"""ECO's layers."""

import numpy as np

from ...layers.base import register_layer
from ...layers.window import per_axis
from ...proto.binary import Shape
from ...proto.definitions import LayerDefinition
from ...rng.stream import Twister
from ..c3d.layers import ClipPooling
from ..tsn import video

_LISTS = {"kernel_size": "kernel_sizes", "stride": "strides", "pad": "pads"}


@register_layer("Pooling")
class Pooling(ClipPooling):
    """Pooling with a size for each axis, as in `kernel_size: [4, 7, 7]`."""

    honours, has_judge = ("pooling_param",), False

    @classmethod
    def fits(cls, layer: LayerDefinition) -> bool:
        options = layer.param.pooling_param
        return options.global_pooling or any(getattr(options, name) for name in _LISTS.values())

    def setup(self, *shapes: Shape) -> None:
        options, axes = self.param.pooling_param, len(shapes[0]) - 2
        if options.HasField("round_mode"):
            raise self.error("ECO's pooling always rounds up", self.block, "round_mode")
        self.kernel = () if options.global_pooling else self._sizes("kernel_size", axes, None)
        self.stride, self.pad = self._sizes("stride", axes, 1), self._sizes("pad", axes, 0)

    def _sizes(self, field: str, axes: int, default: int | None) -> Shape:
        if not (listed := tuple(getattr(self.param.pooling_param, _LISTS[field]))):
            return per_axis(self, self.block, field, axes, default)
        if len(listed) != axes or (default != 0 and 0 in listed):
            raise self.error(
                f"give {field} once, or once for each of {axes} axes", self.block, field
            )
        return listed


@register_layer("VideoData")
class VideoData(video.VideoData):
    """With `length_first`, a segment's channels are by colour and then by frame.

    Of RGB it then takes every `step`-th frame, with `rand_step` each moved on by less than a step.
    """

    honours, has_judge = ("video_data_param",), False
    difference = "ECO's is TSN's, but a mirror reverses the first half of the channels of flow"

    def read_options(self) -> None:
        super().read_options()
        self.step: int = self.options.step if self.options.length_first and not self.is_flow else 1
        if not self.step or self.frames % self.step:
            raise self.error("step must divide new_length", self.options_name, "step")
        self.frames //= self.step

    def offset_if_short(self, start: int) -> int:
        return start if self.training else 0

    def names(self, number: int) -> list[str]:
        names = super().names(number)
        if self.is_flow and self.options.length_first:
            return [f"flow_x/{names[0]}", f"flow_y/{names[1]}"]
        return names

    def segment(self, folder: str, first: int, word: int) -> np.ndarray:
        if not self.options.length_first:
            return super().segment(folder, first, word)
        numbers = first + self.step * np.arange(self.frames)
        if self.options.rand_step and self.training:
            numbers = numbers + Twister(word).words(self.frames) % self.step
        frames: list[np.ndarray] = []
        for number in numbers.tolist():
            try:
                frames.append(self.frame(folder, number))
            except ValueError:  # past a video's end, the fork repeats the last frame
                if not frames:
                    raise
                frames.append(frames[-1])
        return np.concatenate(np.stack(frames, 1))

    def horizontal(self, channels: int) -> slice:
        return slice(channels // 2)
