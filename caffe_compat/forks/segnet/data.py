"""DenseImageData."""

import numpy as np

from ...data.datum import resize_image
from ...data.feed import Position
from ...data.pairs import Line, check_alike, cut
from ...layers.base import register_layer
from ...layers.pairs import PairSource
from ...proto.binary import Shape
from ...rng.stream import RandomStream


@register_layer("DenseImageData")
class DenseImageData(PairSource):
    """Images and their labels, resized, mirrored and cropped alike by its own options."""

    options_name = "dense_image_data_param"
    honours = (options_name,)

    def read_options(self) -> None:
        options, transform = self.options, self.param.transform_param
        if transform.mirror or transform.crop_size:
            cause = f"give mirror, crop_height and crop_width in {self.options_name} instead"
            raise self.error(cause, "transform_param")
        self.warn_of_unused(["mean_file"])
        self.size = self.size_option("new_height", "new_width")
        self.crop = self.size_option("crop_height", "crop_width")
        self.divisor = options.label_divide_factor
        if self.divisor != 1 and (any(self.crop) or not 0 < self.divisor <= min(self.size)):
            cause = "label_divide_factor needs a new_height and new_width to divide, and no crop"
            raise self.error(cause, self.options_name, "label_divide_factor")
        self.words_per_item = options.mirror + 2 * all(self.crop)

    def start(self, stream: RandomStream) -> Position:
        skip = self.options.rand_skip
        drawn = self.options.shuffle, skip, self.words_per_item
        order_seed, skipped, seed = (stream.word() if each else 0 for each in drawn)
        return Position(seed, order_seed=order_seed, skipped=skipped % max(skip, 1))

    def item(self, line: Line, words: list[int]) -> list[np.ndarray]:
        height, width = self.size
        image = resize_image(self.listing.image(line, 0, self.options.is_color), height, width)
        labels = self.listing.image(line, 1, colour=False)
        labels = resize_image(labels, height // self.divisor, width // self.divisor, nearest=True)
        if self.divisor == 1:
            check_alike(image, labels)
        mirrored = self.options.mirror and words[0] % 2
        image, labels = cut([image, labels], self.crop, words[-2:] * all(self.crop), mirrored)
        return [self.centred(image), labels]

    def item_shapes(self, height: int, width: int) -> list[Shape]:
        height, width = next(filter(all, (self.crop, self.size)), (height, width))
        channels = 3 if self.options.is_color else 1
        return [(channels, height, width), (1, height // self.divisor, width // self.divisor)]
