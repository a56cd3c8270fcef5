"""What the data layers that give clips of video have in common."""

from collections.abc import Iterable

import numpy as np

from ..data.clips import read_clip_mean
from ..data.datum import resize_image
from ..data.pairs import cut
from ..data.standard import locate_data
from ..data.transform import Transform, transform_options
from ..proto.binary import Shape, describe
from .pairs import PairSource


class ClipSource(PairSource):
    """Items are channels x length x height x width. All of a clip's frames get the same crop."""

    options_name, has_judge = "video_data_param", False
    channels = 3

    def read_options(self) -> None:
        self.length: int = self.options.new_length
        if not self.length:
            raise self.error("new_length must be positive", self.options_name, "new_length")
        self.size = self.size_option("new_height", "new_width")
        self.transform = Transform(**transform_options(self.definition))
        self.words_per_item = self.transform.words_per_image

    def read_transform(self) -> Transform:
        options = self.param.transform_param
        self.mean = self.transform.mean[:, None]
        if options.HasField("mean_file"):
            origin = self.definition.origin.at("transform_param").at("mean_file")
            self.mean = read_clip_mean(locate_data(origin, options.mean_file))
        return self.transform

    def item_shapes(self, height: int, width: int) -> list[Shape]:
        crop = self.transform.crop
        sides = (crop, crop) if crop else self.size if all(self.size) else (height, width)
        return [(self.channels, self.length, *sides), ()]

    def clip(self, frames: Iterable[np.ndarray], words: list[int]) -> np.ndarray:
        """Resized and transformed, by the first of these words."""
        transform = self.transform
        clip = np.stack([resize_image(frame, *self.size) for frame in frames], 1)
        if any(m not in (1, n) for m, n in zip(self.mean.shape, clip.shape, strict=False)):
            shapes = f"{describe(clip.shape)}, but the mean {describe(self.mean.shape)}"
            raise ValueError(f"it is {shapes}")
        planes = (clip - self.mean).reshape(-1, *clip.shape[2:])
        corner = words[transform.mirror :] if transform.random_crop else None
        mirrored = transform.mirror and bool(words[0] % 2)
        (planes,) = cut([planes], (transform.crop, transform.crop), corner, mirrored)
        return planes.reshape(*clip.shape[:2], *planes.shape[1:]) * np.float32(transform.scale)
