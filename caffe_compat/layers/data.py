"""Layers that read data: Data, ImageData, HDF5Data, WindowData and MemoryData. And HDF5Output."""

import copy
import math
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data.database import open_database
from ..data.feed import Feed, Position
from ..data.hdf5 import Hdf5Rows
from ..data.image_list import ImageList
from ..data.reader import staged
from ..data.records import Records
from ..data.standard import locate_data
from ..data.transform import Batch, transform_of
from ..data.windows import Windows
from ..files import Output, set_aside
from ..glog import log
from ..proto.binary import Shape, describe
from ..proto.schema import enum_name
from ..proto.upgrade_v0 import TRANSFORM_FIELDS
from ..proto.weights.hdf5 import open_hdf5
from ..rng.stream import RandomStream
from .base import register_layer
from .sources import BufferedSource, Source
from .writers import Writer


class BatchSource(Source):
    """A source whose options, in the field `options_name`, have a batch_size."""

    options_name: str
    rank, ranks = 0, 1

    def setup(self, *shapes: Shape) -> None:
        self.options = getattr(self.param, self.options_name)
        if not self.options.batch_size:
            raise self.error("batch_size must be positive", self.options_name, "batch_size")

    def implied_shapes(self, record: Shape) -> list[Shape] | None:
        """Its tops' shapes for a record of this shape, if they are not an image and its label."""
        return None

    def shard(self, rank: int, count: int) -> None:
        """Before the first batch: take records rank, rank + count, ... of those that come.

        A source that picks its records at random does not, since each rank has its own seed.
        """
        self.rank, self.ranks = rank, count

    def source(self) -> Path:
        return locate_data(
            self.definition.origin.at(self.options_name).at("source"), self.options.source
        )

    def size_option(self, height: str, width: str) -> tuple[int, int]:
        """The values of two fields, which are both 0 unless both are given."""
        size = getattr(self.options, height), getattr(self.options, width)
        if any(size) and not all(size):
            raise self.error(f"give both {height} and {width}, or neither", self.options_name)
        self.check_size([3, *(side or 1 for side in size)])
        return size

    def warn_of_unused(self, fields: Sequence[str]) -> None:
        for field in filter(self.options.HasField, fields):
            cause = f"{field} has no effect here, as in Caffe; it belongs in transform_param"
            log.warning(self.definition.describe(cause, self.options_name, field))


class ResumableSource(BatchSource):
    """A source whose further batches follow from a Position, which snapshots store."""

    def seek(self, position: Position) -> None:
        self.position = position
        self._batches: Iterator[Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_batches": None}


class ImageSource(ResumableSource):
    """Transformed images and their labels. Batches wrap round the end."""

    tops = (1, 2)
    mean_image: Tensor
    batch: Batch | None = None
    resident = False  # whether to hold all the records on the device

    def setup(self, *shapes: Shape) -> None:
        super().setup()
        self.warn_of_unused(TRANSFORM_FIELDS)
        self.transform = transform_of(self.definition)

    def read_from(self, records: Records, prefetch: int, start: Position | None = None) -> None:
        size = self.options.batch_size
        self.feed = Feed(records, self.transform, size, prefetch, self.options.shuffle, start)
        self.shapes = [self.feed.shape, (size,)][: len(self.param.top)]
        self.register_buffer("mean_image", torch.from_numpy(self.transform.mean), persistent=False)
        self.seek(Position())

    @property
    def picks_at_random(self) -> bool:
        return bool(self.options.shuffle)

    def prepare(self) -> None:
        previous, device = self.batch, self.mean_image.device
        if not self._batches or not previous or previous.plan.device != device:
            share = (0, 1) if self.picks_at_random else (self.rank, self.ranks)
            self._batches = self.feed.batches(self.position, device, self.resident, *share)
        self.batch = None  # so that an error on reading is raised again, not skipped
        self.batch = next(self._batches)
        self.position.records_read += self.feed.batch_size
        self.moves += self.batch is not previous

    def forward(self) -> tuple[Tensor, ...]:
        assert self.batch
        return self.transform.apply(self.batch, self.mean_image)[: len(self.shapes)]

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "batch": None}


@register_layer("Data")
class Data(ImageSource):
    """The records of a database, in key order or, with NVIDIA's `shuffle`, anew each epoch."""

    options_name, computes_as = "data_param", ImageSource

    def setup(self, *shapes: Shape) -> None:
        super().setup()
        database = open_database(self.source(), enum_name(self.options, "backend"))
        self.read_from(database, self.options.prefetch)

    def initialize(self, stream: RandomStream, filled: bool = True) -> None:
        # Caffe seeds a transformer twice, and then its prefetch thread.
        words = stream.words(3 if self.transform.words_per_image else 1).tolist()
        self.seek(Position(seed=words[len(words) // 2], order_seed=words[-1]))


@register_layer("ImageData")
class ImageData(ImageSource):
    """The images of a list, which `shuffle` reorders at the start and at each epoch."""

    options_name, computes_as = "image_data_param", ImageSource

    def setup(self, *shapes: Shape) -> None:
        super().setup()
        options = self.options
        size = self.size_option("new_height", "new_width")
        images, start = ImageList(self.source(), options.root_folder, options.is_color, *size), None
        if self.picks_at_random and not (options.new_height or self.transform.crop):
            # Its shape is that of the first image read, so look at the draws that lie ahead.
            start = self._start(copy.deepcopy(self.context.noise.stream))
        self.read_from(images, 4, start)

    @property
    def picks_at_random(self) -> bool:
        return self.options.shuffle or self.options.rand_skip > 1

    def initialize(self, stream: RandomStream, filled: bool = True) -> None:
        self.seek(self._start(stream))

    def _start(self, stream: RandomStream) -> Position:
        return list_start(self.options, bool(self.transform.words_per_image), stream)


def list_start(options: Any, is_random: bool, stream: RandomStream) -> Position:
    """From the words that Caffe's ImageData draws. `is_random` if its transform draws any."""
    drawn = is_random, options.shuffle, options.rand_skip, is_random, True
    _, order_seed, skipped, seed, _ = (stream.word() if each else 0 for each in drawn)
    return Position(seed, order_seed=order_seed, skipped=skipped % max(options.rand_skip, 1))


class HostSource(BatchSource, BufferedSource):
    """A source that makes each batch on the host, as arrays of fixed shapes."""

    def next_arrays(self) -> list[np.ndarray]:
        raise NotImplementedError

    def prepare(self) -> None:
        for i, array in enumerate(self.next_arrays()):
            self.assign(i, staged(array, self.top(i).device))


class PrefetchingSource(HostSource, ResumableSource):
    """A source whose batches are made ahead of need, from its position on."""

    def batches_from(self, start: Position) -> Iterator[list[np.ndarray]]:
        raise NotImplementedError

    def next_arrays(self) -> list[np.ndarray]:
        batches = self._batches or self.batches_from(self.position)
        self._batches = None  # so that an error on reading is raised again, not skipped
        arrays, self._batches = next(batches), batches
        self.position.records_read += self.options.batch_size
        return arrays


@register_layer("HDF5Data")
class HDF5Data(HostSource):
    """Each top reads the array of its name, from each of a list of files in turn."""

    options_name = "hdf5_data_param"

    def setup(self, *shapes: Shape) -> None:
        super().setup()
        if self.param.HasField("transform_param"):
            raise self.error("HDF5Data does not transform", "transform_param")
        self.rows = Hdf5Rows(self.source(), list(self.param.top))
        self.shapes = [(self.options.batch_size, *shape) for shape in self.rows.shapes]

    def initialize(self, stream: RandomStream, filled: bool = True) -> None:
        super().initialize(stream)
        if self.options.shuffle:
            self.rows.shuffle_with(stream.libc)

    def next_arrays(self) -> list[np.ndarray]:
        arrays = self.rows.take(self.options.batch_size * self.ranks)
        return [array[self.rank :: self.ranks] for array in arrays]

    def carried(self) -> list[list[float]]:
        parts = [*self.rows.state(), list(self.context.noise.stream.libc.state)]
        return [list(map(float, part)) for part in parts]

    def resume(self, carried: list[list[float]]) -> None:
        *state, libc = ([int(value) for value in part] for part in carried)
        self.rows.restore(*state)
        self.context.noise.stream.libc.state.extend(libc)


@register_layer("WindowData")
class WindowData(PrefetchingSource):
    """Random boxes from a window file, as R-CNN trains on. It has a `scale` of its own."""

    options_name = "window_data_param"
    tops = (2, 2)

    def setup(self, *shapes: Shape) -> None:
        super().setup()
        self.warn_of_unused(TRANSFORM_FIELDS[1:])
        transform, size = transform_of(self.definition), self.options.batch_size
        if transform.crop <= 2 * self.options.context_pad:
            cause = "crop_size must exceed twice context_pad"
            raise self.error(cause, "transform_param", "crop_size")
        channels, *sides = transform.mean.shape
        if channels not in (1, 3) or (transform.has_mean_file and min(sides) < transform.crop):
            raise self.error(f"its mean, {describe(transform.mean.shape)}, does not cover a crop")
        self.windows = Windows(self.source(), self.options, transform)
        self.shapes = [(size, 3, transform.crop, transform.crop), (size,)]

    def initialize(self, stream: RandomStream, filled: bool = True) -> None:
        super().initialize(stream)
        random = bool(self.windows.transform.words_per_image)
        self.seek(Position(seed=int(stream.words(2 + 2 * random)[int(random)])))

    def batches_from(self, start: Position) -> Iterator[list[np.ndarray]]:
        return self.windows.batches(start)


@register_layer("MemoryData")
class MemoryData(HostSource):
    """Cycles through arrays given by `set_arrays`, which it does not copy."""

    options_name = "memory_data_param"
    tops = (2, 2)

    def setup(self, *shapes: Shape) -> None:
        super().setup()
        options = self.options
        self.shapes = [(options.batch_size, options.channels, options.height, options.width)]
        self.shapes.append((options.batch_size,))
        self._arrays: list[np.ndarray] = []

    def initialize(self, stream: RandomStream, filled: bool = True) -> None:
        super().initialize(stream)
        stream.skip(bool(transform_of(self.definition).words_per_image))

    def set_arrays(self, data: np.ndarray, labels: np.ndarray) -> None:
        size, *item = self.shapes[0]
        is_whole = len(data) and not len(data) % size
        if list(data.shape[1:]) != item or labels.size != len(data) or not is_whole:
            wanted = f"whole batches of {describe(self.shapes[0])} with labels"
            given = f"{describe(data.shape)} and {describe(labels.shape)}"
            raise self.error(f"it takes {wanted}, not {given}")
        self._arrays, self._next = [data, labels.reshape(-1, 1, 1, 1)], 0

    def next_arrays(self) -> list[np.ndarray]:
        if not self._arrays:
            raise self.error("it has no data; give it some with set_input_arrays")
        start, size = self._next, self.options.batch_size
        self._next = (start + size) % len(self._arrays[0])
        return [np.array(array[start : start + size], np.float32) for array in self._arrays]


@register_layer("HDF5Output")
class HDF5Output(Writer):
    """Writes its bottoms as "data" and "label", with four axes. Later batches are appended."""

    bottoms = (2, 2)

    def check_bottoms(self, *shapes: Shape) -> None:
        if not self.param.hdf5_output_param.file_name or max(map(len, shapes)) > 4:
            raise self.error("it needs a file_name, and bottoms of at most four axes")
        if math.prod(shapes[0][:1]) != math.prod(shapes[1][:1]):
            given = " and ".join(map(describe, shapes))
            raise self.error(f"its bottoms, {given}, must have as many items")

    def forward(self, *bottoms: Tensor) -> tuple[Tensor, ...]:
        path = Path(self.param.hdf5_output_param.file_name)
        if not self.written:
            Output(path).write([])  # sets an earlier run's file aside
        elif _rows_in(path) > self.written:  # from after the snapshot that this run resumed
            shutil.copy(set_aside(path)[path], path)
        with open_hdf5(path, "a" if self.written else "w") as file:
            for name, x in zip(("data", "label"), bottoms, strict=True):
                rows = x.detach().float().cpu().numpy()[(..., *[None] * (4 - x.ndim))]
                if name not in file:
                    file.create_dataset(name, data=rows[:0], maxshape=(None, *rows.shape[1:]))
                file[name].resize(min(len(file[name]), self.written) + len(rows), 0)
                file[name][-len(rows) :] = rows
        self.written += len(rows)
        return ()


def _rows_in(path: Path) -> int:
    if not path.exists():
        return 0
    with open_hdf5(path) as file:
        return len(file.get("data", ()))
