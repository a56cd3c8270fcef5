"""One image and its objects on their way through SSD's transforms.

Random draws must be made in order, and need only sizes and boxes. So the work on pixels is
only noted as they are made, and `render` does it later, on any thread.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...data.transform import Transform
from ...proto.binary import describe
from ...proto.schema import TransformationParameter, enum_name
from . import pixels
from .boxes import area, coverage, extent, f32, fitted_size, fixed_scale, margins, projected
from .draws import Draws

# The columns of an object's row, which is that of the label top: image, class, instance, the
# box, and whether it is difficult.
BOX = slice(3, 7)

_METHODS = ("LINEAR", "AREA", "NEAREST", "CUBIC", "LANCZOS4")  # by interp_mode, from 1
_RAW_BACKGROUND = 32  # the fork expands a raw record with spaces


class Example:
    def __init__(
        self,
        image: np.ndarray,
        objects: np.ndarray,
        is_encoded: bool,
        options: TransformationParameter,
        least_side: int,
    ) -> None:
        """The image is channels x height x width.

        A CENTER constraint also drops objects with no more than `least_side` pixels a side.
        """
        self._least_side = least_side
        self._image, self.objects = image.transpose(1, 2, 0), objects
        self._is_encoded, self._options = is_encoded, options
        self.height, self.width = image.shape[1:]
        self._steps: list[Callable[[np.ndarray], np.ndarray]] = []
        self._window, self._is_mirrored = np.s_[:, :, :], False
        self._fitted = f32(self.height), f32(self.width)

    def distort(self, draws: Draws) -> None:
        options, one, zero = self._options.distort_param, f32(1), f32(0)
        late = draws.uniform() <= 0.5
        order = ("saturation", "hue", "contrast") if late else ("contrast", "saturation", "hue")
        for name in "brightness", *order:
            if draws.uniform() >= getattr(options, f"{name}_prob"):
                continue
            if name in ("brightness", "hue"):
                delta = getattr(options, f"{name}_delta")
                gain, shift = one, draws.uniform(-delta, delta)
            else:
                bounds = (getattr(options, f"{name}_{end}") for end in ("lower", "upper"))
                gain, shift = draws.uniform(*bounds), zero
            if name == "saturation" or (name == "hue" and shift):
                self._then(pixels.adjusted_in_hsv, channel=name != "hue", gain=gain, shift=shift)
            elif shift or abs(gain - 1) > 1e-3:
                self._then(pixels.adjusted, gain=gain, shift=shift)
        if draws.uniform() < options.random_order_prob:
            draws.libc.shuffle(channels := [0, 1, 2])
            self._then(pixels.reordered, order=channels)
        self._store()

    def expand(self, draws: Draws, mean: Sequence[float]) -> None:
        options, old = self._options.expand_param, extent(self.height, self.width)
        if draws.uniform() > options.prob or abs(options.max_expand_ratio - 1) < 1e-2:
            return
        ratio = draws.uniform(1, options.max_expand_ratio)
        height, width = int(self.height * ratio), int(self.width * ratio)
        top, left = (int(draws.uniform(0, x)) for x in (height - self.height, width - self.width))
        values = mean if self._is_encoded else [_RAW_BACKGROUND]
        self._then(pixels.padded, corner=(top, left), size=(height, width), values=values)
        self._store()
        self._keep_within(np.array([-left, -top, width - left, height - top], f32) / old)
        self.height, self.width = height, width

    def take_window(self, window: np.ndarray) -> None:
        window = window.clip(0, 1)
        corners = window * extent(self.height, self.width)
        left, top = map(int, corners[:2])
        width, height = (max(int(side), 1) for side in corners[2:] - corners[:2])
        self._then(lambda image: image[top : top + height, left : left + width])
        self._store()
        self._keep_within(window)
        self.height, self.width = height, width

    def resize(self, draws: Draws) -> None:
        options, method = self._options.resize_param, "LINEAR"
        if count := len(options.interp_mode):
            ends = np.full(count, f32(1) / f32(count)).cumsum()
            chosen = options.interp_mode[ends.searchsorted(draws.uniform(0, ends[-1]))]
            method = _METHODS[chosen - 1]
        self._fitted = fitted_size(options, self.height, self.width)
        size = max(int(self._fitted[0]), 1), max(int(self._fitted[1]), 1)
        self._then(pixels.resized, size=size, method=method, options=options)
        old, margin = extent(self.height, self.width), margins(options, self.height, self.width)
        whole = np.maximum(extent(*self._fitted), extent(options.height, options.width))
        boxes = self.objects[:, BOX] * old * (whole - 2 * margin) / old
        self.objects[:, BOX] = (margin + boxes.clip(0, whole)) / whole
        self.height, self.width = max(size[0], options.height), max(size[1], options.width)

    def add_noise(self, draws: Draws) -> None:
        options = self._options.noise_param
        count = f32(options.saltpepper_param.fraction) * self.width * self.height
        words = [draws.word() for _ in range(2 * int(count) * options.saltpepper)]
        specks = np.array(words, np.int64).reshape(-1, 2) % (self.width, self.height)
        self._then(pixels.with_noise, options=options, specks=specks)

    def crop_and_mirror(self, crop: tuple[int, int], words: list[int]) -> None:
        """The random words are one for any mirror, then two if the crop is not the centre."""
        height, width = crop if all(crop) else (self.height, self.width)
        slack = np.array([self.height - height, self.width - width])
        if slack.min() < 0:
            sizes = f"{self.height} x {self.width}, smaller than the crop of {describe(crop)}"
            raise ValueError(f"it is {sizes}")
        top, left = words[-2:] % (slack + 1) if len(words) > 1 else slack // 2
        self._window = np.s_[:, top : top + height, left : left + width]
        window = np.array([left, top, left + width, top + height], f32)
        window /= extent(self.height, self.width)
        self._keep_within(window)
        self._is_mirrored = self._options.mirror and words[0] % 2 == 1
        if self._is_mirrored:
            self.objects[:, [3, 5]] = 1 - self.objects[:, [5, 3]]
        if (scale := fixed_scale(self._options.resize_param)) is not None:
            cropped = extent(*self._fitted) * np.tile(window[2:] - window[:2], 2)
            self.objects[:, BOX] = self.objects[:, BOX] * cropped / scale

    def render(self, transform: Transform) -> np.ndarray:
        """Channels x height x width, less the mean and scaled. Raises ValueError."""
        image = self._image
        for step in self._steps:
            image = np.atleast_3d(step(image))
        image, mean = image.transpose(2, 0, 1), transform.mean
        transform.output_shape(image.shape)
        flip = np.s_[..., :: -1 if self._is_mirrored else 1]
        if transform.has_mean_file:  # the fork mirrors the mean only with a raw record
            mean = mean[self._window] if self._is_encoded else mean[self._window][flip]
        result = image[self._window][flip].astype(f32, order="C")
        result -= mean
        result *= f32(transform.scale)
        return result

    def _then(self, step: Callable[..., np.ndarray], **options: Any) -> None:
        self._steps.append(partial(step, **options))

    def _store(self) -> None:
        """Between its steps, the fork keeps an encoded record as a JPEG."""
        if self._is_encoded:
            self._then(pixels.through_jpeg)

    def _keep_within(self, window: np.ndarray) -> None:
        boxes, rule = self.objects[:, BOX], self._options.emit_constraint
        inside = projected(boxes, window)
        kept = area(inside) > 0
        if enum_name(rule, "emit_type") == "MIN_OVERLAP":
            kept &= coverage(boxes, window) > rule.emit_overlap
        elif self._options.HasField("emit_constraint"):
            centres = (boxes[:, :2] + boxes[:, 2:]) / 2
            kept &= ((centres >= window[:2]) & (centres <= window[2:])).all(1)
            corners = boxes * extent(self.height, self.width)
            kept &= (corners[:, 2:] - corners[:, :2] + 1 > self._least_side).all(1)
        self.objects[:, BOX] = inside
        self.objects = self.objects[kept]
