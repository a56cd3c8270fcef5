"""C3D's VideoData."""

from functools import cached_property

import numpy as np

from ...data.clips import count_frames, video_frames, whole_number
from ...data.image_list import listed_path, read_image
from ...data.pairs import Line
from ...layers.base import register_layer
from ...layers.clips import ClipSource
from ...proto.binary import Shape


@register_layer("VideoData")
class VideoData(ClipSource):
    """Every `sampling_rate`-th frame of a video, or with `use_image` of a folder's 000001.jpg on.

    With `use_temporal_jitter` a clip starts at random, and a folder's line gives its length.
    """

    honours = ("video_data_param", "image_data_param")
    tops = (1, 2)
    difference = "C3D's counts a video's frames from 0, and names a folder's 000001.jpg"

    @cached_property
    def options_name(self) -> str:  # type: ignore[override]
        return "image_data_param" if self.param.HasField("image_data_param") else "video_data_param"

    def read_options(self) -> None:
        old, transform = self.param.image_data_param, self.param.transform_param
        if old.HasField("mean_value") and not transform.mean_file:
            transform.mean_value[:] = [old.mean_value]
        super().read_options()
        own = self.param.video_data_param
        if not (self.options.sampling_rate and own.max_sampling_rate and own.num_of_labels):
            raise self.error("sampling rates and num_of_labels must be positive", self.options_name)
        self.words_per_item += own.use_sampling_rate_jitter + self.options.use_temporal_jitter

    @property
    def columns(self) -> list[str]:
        if not self.options.use_temporal_jitter:
            return ["a video's path", "the first frame", "a label"]
        return ["a video's path", *["its number of frames"] * self.options.use_image, "a label"]

    def item_shapes(self, height: int, width: int) -> list[Shape]:
        own, (clip, label) = self.param.video_data_param, super().item_shapes(height, width)
        return [clip, (own.num_of_labels,) if own.use_multiple_label else label]

    def item(self, line: Line, words: list[int]) -> list[np.ndarray]:
        options, own = self.options, self.param.video_data_param
        path, rate = self.listing.root + line.words[0], options.sampling_rate
        if own.use_sampling_rate_jitter:
            rate = words.pop() % own.max_sampling_rate + 1
        if not options.use_image:
            path = listed_path(path, self.listing.path)
        if options.use_temporal_jitter:
            count = whole_number(line.words[1]) if options.use_image else count_frames(path)
            if (slack := count - self.length * rate) < 0:
                raise ValueError(f"it has {count} frames, but a clip spans {self.length * rate}")
            first = words.pop() % (slack + 1)
            if options.use_image:  # in TEST, the fork starts at 000000.jpg
                first = first + 1 if self.training else 0
        else:
            first = whole_number(line.words[1])
        numbers = range(first, first + self.length * rate, rate)
        images = (read_image(f"{path}/{n:06}.jpg", self.listing.path, True) for n in numbers)
        clip = self.clip(images if options.use_image else video_frames(path, numbers), words)
        return [clip, self._label(line.words[len(self.columns) - 1])]

    def _label(self, word: str) -> np.ndarray:
        own = self.param.video_data_param
        if not own.use_multiple_label:
            return np.array(whole_number(word))
        labels = set(map(whole_number, word.split(",")))
        if not 0 <= min(labels) <= max(labels) < own.num_of_labels:
            raise ValueError(f"its labels must be from 0 to {own.num_of_labels - 1}")
        return np.isin(np.arange(own.num_of_labels), list(labels))
