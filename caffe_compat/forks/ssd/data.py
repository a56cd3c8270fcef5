"""AnnotatedData: images with their objects' boxes, from a database."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, NoReturn

import numpy as np
from google.protobuf.message import DecodeError

from ...data.database import open_database
from ...data.datum import unpack_datum
from ...data.feed import Position
from ...data.reader import check_one_shape, decoders
from ...data.records import Record, ahead
from ...data.transform import transform_of
from ...layers.base import register_layer
from ...layers.data import PrefetchingSource
from ...proto.binary import Shape
from ...proto.definitions import NetDefinition
from ...proto.schema import TRAIN, AnnotatedDatum, Sampler, enum_name
from ...proto.upgrade_v0 import TRANSFORM_FIELDS
from ...rng.stream import RandomStream
from .boxes import f32, fitted_size
from .draws import Draws, State, seeded_state
from .priors import PriorBox
from .sampling import random_window, sampled_windows

if TYPE_CHECKING:
    from .augment import Example

_BATCHES_AHEAD = 3
_TRANSFORMS = "resize_param noise_param distort_param expand_param emit_constraint crop_h crop_w"


@register_layer("AnnotatedData")
class AnnotatedData(PrefetchingSource):
    """Its labels are (1, 1, n, 8) rows of image, class, instance, corners and difficulty.

    With no object in a batch, they are one row of -1. Records without boxes give plain labels.
    """

    honours = ("annotated_data_param", *(f"transform_param.{x}" for x in _TRANSFORMS.split()))
    options_name = "data_param"
    tops = (1, 2)
    shapes_vary = True
    has_boxes = True
    least_side = 0  # objects with no more pixels a side are dropped

    @classmethod
    def fits_net(cls, net: NetDefinition) -> bool:
        return PriorBox.fits_net(net)

    def setup(self, *shapes: Shape) -> None:
        super().setup()
        self.warn_of_unused(TRANSFORM_FIELDS)
        self.transform = transform_of(self.definition)
        self.database = open_database(self.source(), enum_name(self.options, "backend"))
        (record,) = self.database.fetch([next(self.database.keys())])
        first, image = self._decoded(record)
        stated = self.param.annotated_data_param.HasField("anno_type")
        self.has_boxes = first.HasField("type") or stated
        self.shapes = self.implied_shapes(image.shape)
        if self.has_boxes and len(self.shapes) > 1:
            self.shapes[1] = (1, 1, max(len(_objects(first)), 1), 8)

    def implied_shapes(self, record: Shape) -> list[Shape]:
        self._check_options()
        options, size = self.param.transform_param, self.options.batch_size
        channels, *sides = record
        if options.HasField("resize_param"):
            resize = options.resize_param
            height, width = fitted_size(resize, *sides)
            sides = [max(int(height), resize.height), max(int(width), resize.width)]
        data = (size, channels, *(self._crop if all(self._crop) else sides))
        self.check_size(data)
        return [data, (1, 1, 1, 8) if self.has_boxes else (size, 1, 1, 1)][: len(self.param.top)]

    def initialize(self, stream: RandomStream, filled: bool = True) -> None:
        super().initialize(stream)
        # The fork seeds a thread for the database, a transformer twice, and a thread for batches.
        *_, seed, thread_seed = stream.words(4 if self._words_per_image else 2).tolist()
        self.seek(Position(seed))
        self._state = seeded_state(thread_seed)

    def carried(self) -> list[list[float]]:
        return [list(map(float, part)) for part in self._state]

    def resume(self, carried: list[list[float]]) -> None:
        self._state, self._batches = [list(map(int, part)) for part in carried], None

    def batches_from(self, start: Position) -> Iterator[list[np.ndarray]]:
        for arrays, state in self._read_from(start, self._state):
            self._state = state
            yield arrays[: len(self.shapes)]

    def trial_window(self, sampler: Sampler, example: "Example", draws: Draws) -> list[f32]:
        return random_window(sampler, draws)

    def augment(self, example: "Example", draws: Draws, words: list[int]) -> None:
        from .augment import BOX

        options, windows = self.param.transform_param, []
        if options.HasField("distort_param"):
            example.distort(draws)
        if options.HasField("expand_param"):
            example.expand(draws, self.transform.mean.mean((1, 2)).tolist())
        for each in self.param.annotated_data_param.batch_sampler:
            if each.use_original_image:
                trial = partial(self.trial_window, each.sampler, example, draws)
                windows += sampled_windows(each, example.objects[:, BOX], draws, trial)
        if windows:
            example.take_window(windows[draws.word() % len(windows)])
        if options.HasField("resize_param"):
            example.resize(draws)
        if options.HasField("noise_param"):
            example.add_noise(draws)
        example.crop_and_mirror(self._crop, words)

    @property
    def _crop(self) -> tuple[int, int]:
        options = self.param.transform_param
        return options.crop_size or options.crop_h, options.crop_size or options.crop_w

    @property
    def _words_per_image(self) -> int:
        is_random = all(self._crop) and self.param.phase == TRAIN
        return int(self.param.transform_param.mirror + 2 * is_random)

    def _read_from(self, start: Position, state: State) -> Iterator[tuple[list[np.ndarray], State]]:
        """Each batch, with the state of the draws after it."""
        from .augment import Example  # it imports OpenCV, which is slow

        keys = self.database.keys(self.rank + start.records_read * self.ranks)
        keys, pool = islice(keys, 0, None, self.ranks), decoders()
        stream, options = start.stream(self._words_per_image), self.param.transform_param

        def read() -> tuple[list[np.ndarray], State]:
            nonlocal state
            records = self.database.fetch(list(islice(keys, self.options.batch_size)))
            decoded, draws, examples = list(pool.map(self._decoded, records)), Draws(state), []
            for i, (record, (stored, image)) in enumerate(zip(records, decoded, strict=True)):
                objects, is_encoded = _objects(stored, i), stored.datum.encoded
                examples.append(Example(image, objects, is_encoded, options, self.least_side))
                with self.database.blaming(record):
                    self.augment(examples[-1], draws, stream.words(self._words_per_image).tolist())
            images, state = list(pool.map(self._rendered, records, examples)), draws.finish()
            check_one_shape(self.database, records, images)
            if self.has_boxes:
                rows = np.concatenate([example.objects for example in examples])
                labels = (rows if len(rows) else np.full((1, 8), -1, f32))[None, None]
            else:
                labels = np.array([x.datum.label for x, _ in decoded], f32).reshape(-1, 1, 1, 1)
            return [np.stack(images), labels], state

        return ahead(read, _BATCHES_AHEAD)

    def _decoded(self, record: Record) -> tuple[AnnotatedDatum, np.ndarray]:
        with self.database.blaming(record), suppress(DecodeError):
            stored = AnnotatedDatum.FromString(record[1])
            if stored.HasField("datum"):
                return stored, unpack_datum(stored.datum, self.transform.colour)[0]
        cause = "it is not an AnnotatedDatum, as convert_annoset makes"
        raise self.database.error(record[0], cause)

    def _rendered(self, record: Record, example: "Example") -> np.ndarray:
        with self.database.blaming(record):
            return example.render(self.transform)

    def _check_options(self) -> None:
        options = self.param.transform_param
        resize, distort, noise = options.resize_param, options.distort_param, options.noise_param

        def refuse(field: str, cause: str) -> NoReturn:
            raise self.error(cause, "transform_param", field)

        if any(self._crop) and not all(self._crop):
            refuse("crop_h", "give both crop_h and crop_w")
        if options.HasField("resize_param") and not (resize.height and resize.width):
            refuse("resize_param", "it needs a height and a width")
        is_small = enum_name(resize, "resize_mode") == "FIT_SMALL_SIZE"
        if is_small and self.options.batch_size > 1 and not all(self._crop):
            refuse("resize_param", "FIT_SMALL_SIZE needs a batch_size of 1, or a crop")
        ranges = [(0.0, distort.brightness_delta), (0.0, distort.hue_delta)]
        ranges += [(distort.contrast_lower, distort.contrast_upper)]
        ranges += [(distort.saturation_lower, distort.saturation_upper)]
        if not all(0 <= low <= high < math.inf for low, high in ranges):
            refuse("distort_param", "no delta or lower bound may be negative, or above its upper")
        if not 1 <= options.expand_param.max_expand_ratio <= 100:
            refuse("expand_param", "max_expand_ratio must be from 1 to 100")
        if noise.convert_to_lab:
            refuse("noise_param", "convert_to_lab is not supported")
        specks = noise.saltpepper_param
        if noise.saltpepper and not (specks.value and 0 <= specks.fraction <= 1):
            refuse("noise_param", "saltpepper needs a value, and a fraction to 1")
        for i, each in enumerate(self.param.annotated_data_param.batch_sampler):
            sampler, place = each.sampler, ("annotated_data_param", ("batch_sampler", i))
            if not 0 < sampler.min_scale <= sampler.max_scale <= 1:
                raise self.error("it needs 0 < min_scale <= max_scale <= 1", *place)
            if not 0 < sampler.min_aspect_ratio <= sampler.max_aspect_ratio < math.inf:
                raise self.error("it needs 0 < min_aspect_ratio <= max_aspect_ratio", *place)


def _objects(record: AnnotatedDatum, image: int = 0) -> np.ndarray:
    rows = [
        (image, group.group_label, each.instance_id, x.xmin, x.ymin, x.xmax, x.ymax, x.difficult)
        for group in record.annotation_group
        for each in group.annotation
        for x in [each.bbox]
    ]
    return np.array(rows, f32).reshape(-1, 8)
