"""SegData."""

import numpy as np

from ...data.datum import resize_image
from ...data.feed import Position
from ...data.pairs import Line, check_alike, cut
from ...layers.base import register_layer
from ...layers.pairs import PairSource
from ...proto.binary import Shape
from ...rng.stream import RandomStream

_ORDER_SEED = 17  # the fork's, in every run
_WORDS_PER_TRY = 4  # for the mirror, the scale and the corner
_TRIES_FOR_BALANCE = 11


@register_layer("SegData")
class SegData(PairSource):
    """An image at a random scale, cropped to a multiple of `stride` and to any upper size.

    With `balance`, a crop of which one label fills over 80% is drawn again.
    """

    options_name, root_field, has_judge = "seg_data_param", "root_dir", False
    honours = (
        options_name,
        "transform_param.scale_ratios",
        "transform_param.stride",
        "transform_param.upper_size",
        "transform_param.upper_height",
        "transform_param.upper_width",
    )

    def read_options(self) -> None:
        options = self.param.transform_param
        self.ratios = list(options.scale_ratios) or [1, 1]
        sides = options.upper_height, options.upper_width
        self.upper = (options.upper_size, options.upper_size) if options.upper_size else sides
        if len(self.ratios) != 2 or not 0 < self.ratios[0] <= self.ratios[1] <= 100:
            cause = "give two scale_ratios, the least and then the most, above 0 and up to 100"
            raise self.error(cause, "transform_param", "scale_ratios")
        if options.stride < 1 or min(self.upper) < 0 or any(self.upper) != all(self.upper):
            cause = "stride must be positive, and so must both upper sizes or neither"
            raise self.error(cause, "transform_param")
        if options.HasField("mean_file") or options.crop_size:
            cause = "it takes mean_value and upper_size, not mean_file or crop_size"
            raise self.error(cause, "transform_param")
        self.words_per_item = _WORDS_PER_TRY * (_TRIES_FOR_BALANCE if self.options.balance else 1)

    def start(self, stream: RandomStream) -> Position:
        return Position(stream.word(), order_seed=_ORDER_SEED)

    def item(self, line: Line, words: list[int]) -> list[np.ndarray]:
        image, labels = self.listing.image(line, 0, True), self.listing.image(line, 1, False)
        check_alike(image, labels)
        least, most = self.ratios
        for mirror, step, *corner in np.reshape(words, (-1, _WORDS_PER_TRY)).tolist():
            ratio = least + step % (int((most - least) * 1000) + 1) / 1000
            height, width = (int(side * ratio + 0.5) for side in image.shape[1:])
            if not all(crop := self._crop(height, width)):
                raise ValueError(f"scaled to {height} x {width}, it is smaller than its stride")
            scaled = [resize_image(image, height, width), resize_image(labels, height, width, True)]
            pixels, classes = cut(scaled, crop, corner, self.transform.mirror and mirror % 2)
            if np.bincount(classes.ravel()).max() <= 0.8 * classes.size:
                break
        return [self.centred(pixels), classes]

    def item_shapes(self, height: int, width: int) -> list[Shape]:
        return [(channels, *self._crop(height, width)) for channels in (3, 1)]

    def _crop(self, height: int, width: int) -> tuple[int, int]:
        stride = self.param.transform_param.stride
        sides = zip((height, width), self.upper, strict=True)
        height, width = (min(side // stride * stride, most or side) for side, most in sides)
        return height, width
