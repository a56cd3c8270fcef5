"""Reading images with their labels, and writing results for MATLAB."""

import io

import numpy as np
from torch import Tensor

from ...data.datum import resize_image
from ...data.pairs import Line, check_alike, cut
from ...files import read_lines, write_atomically
from ...layers.base import MANY, register_layer
from ...layers.pairs import PairSource
from ...layers.writers import Writer
from ...proto.binary import Shape
from ...proto.schema import TRAIN, enum_name
from ...proto.upgrade_v0 import TRANSFORM_FIELDS


@register_layer("ImageSegData")
class ImageSegData(PairSource):
    """Images, their labels, and their sizes. Those smaller than the crop are padded to it."""

    tops = (1, 3)
    options_name = "image_data_param"
    honours = (options_name, "transform_param")

    def read_options(self) -> None:
        options = self.param.transform_param
        self.warn_of_unused(TRANSFORM_FIELDS)
        self.size = self.size_option("new_height", "new_width")
        self.label_type = enum_name(self.options, "label_type")
        sides = options.crop_height, options.crop_width
        self.crop = (options.crop_size, options.crop_size) if options.crop_size else sides
        if any(sides) and (options.crop_size or not all(sides)):
            raise self.error("give crop_size, or crop_height and crop_width", "transform_param")
        if options.HasField("mean_file"):
            raise self.error("it takes mean_value, not mean_file", "transform_param", "mean_file")
        self.factors = list(options.scale_factors)
        if not all(0 < factor <= 100 for factor in self.factors):
            raise self.error("scale_factors must be above 0 and up to 100", "transform_param")
        self.check_size([side or 1 for side in self.crop])
        self.crops_at_random = all(self.crop) and self.param.phase == TRAIN
        self.words_per_item = options.mirror + bool(self.factors) + 2 * self.crops_at_random

    @property
    def columns(self) -> list[str]:
        second = {"NONE": [], "IMAGE": ["its label"], "PIXEL": ["that of its labels"]}
        return ["an image's path", *second[self.label_type]]

    def labels(self, line: Line, image: np.ndarray) -> np.ndarray:
        if self.label_type == "PIXEL":
            return self.listing.image(line, 1, colour=False)
        if self.label_type == "IMAGE" and not line.words[1].isdecimal():
            raise ValueError("its label is no whole number; for a map, set label_type: PIXEL")
        label = int(line.words[1]) if self.label_type == "IMAGE" else self.options.ignore_label
        return np.full_like(image[:1], np.clip(label, 0, 255))

    def at_new_size(self, line: Line, image: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
        return [resize_image(image, *self.size), resize_image(labels, *self.size)]

    def item(self, line: Line, words: list[int]) -> list[np.ndarray]:
        whole = self.listing.image(line, 0, self.options.is_color)
        image, labels = self.at_new_size(line, whole, self.labels(line, whole))
        check_alike(image, labels)
        mirrored = self.transform.mirror and words.pop(0) % 2
        if self.factors:
            factor = np.float32(self.factors[words.pop(0) % len(self.factors)])
            height, width = (int(np.float32(side) * factor) for side in image.shape[1:])
            image = resize_image(image, height, width)
            labels = resize_image(labels, height, width, nearest=True)
        pads = [(0, max(a - b, 0)) for a, b in zip((0, *self.crop), image.shape, strict=True)]
        padding = np.clip(self.options.ignore_label, 0, 255)
        padded = [np.pad(self.centred(image), pads), np.pad(labels, pads, constant_values=padding)]
        image, labels = cut(padded, self.crop, words, mirrored)
        return [image, labels, np.minimum(whole.shape[1:], image.shape[1:]).reshape(1, 1, 2)]

    def item_shapes(self, height: int, width: int) -> list[Shape]:
        size = next(filter(all, (self.crop, self.size)), (height, width))
        return [(3 if self.options.is_color else 1, *size), (1, *size), (1, 1, 2)]


@register_layer("MatWrite")
class MatWrite(Writer):
    """Every `period` passes, writes bottom i as `data` in PREFIX + NAME + _blob_i.mat.

    NAME is that pass's line of `source`, less `strip` characters, or else iter_N.
    """

    bottoms = (1, MANY)
    honours = ("mat_write_param",)

    def setup(self, *shapes: Shape) -> None:
        options = self.param.mat_write_param
        if not options.HasField("prefix") or options.period < 1 or options.strip < 0:
            cause = "it needs a prefix, a positive period, and a strip of 0 or more"
            raise self.error(cause, "mat_write_param")
        self._names = list[str]()

    def forward(self, *bottoms: Tensor) -> tuple[Tensor, ...]:
        from scipy.io import savemat  # slow to import

        options = self.param.mat_write_param
        for i, x in enumerate(bottoms if self.written % options.period == 0 else ()):
            values = x.detach().float().cpu().numpy()[(..., *[None] * (4 - x.ndim))]
            savemat(content := io.BytesIO(), {"data": values.T})  # MATLAB's axes run backwards
            write_atomically(f"{options.prefix}{self._name()}_blob_{i}.mat", [content.getvalue()])
        self.written += 1
        return ()

    def _name(self) -> str:
        options = self.param.mat_write_param
        if not options.HasField("source"):
            return f"iter_{self.written}"
        if not self._names:
            path = self.definition.origin.at("mat_write_param").at("source").find(options.source)
            self._names = [line.split()[0] for _, line in read_lines(path)]
        if self.written >= len(self._names):
            cause = f"its source has {len(self._names)} names, too few for this many passes"
            raise self.error(cause, "mat_write_param", "source")
        return self._names[self.written][: -options.strip or None]
