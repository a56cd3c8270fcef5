"""What the data layers that give each image a map of labels have in common."""

import copy
from collections.abc import Iterator
from itertools import islice

import numpy as np

from ..data.feed import Position, record_order
from ..data.pairs import Line, PairList
from ..data.reader import decoders
from ..data.records import ahead
from ..data.transform import Transform, transform_of
from ..proto.binary import Shape, describe
from ..rng.stream import RandomStream
from .data import PrefetchingSource, list_start

_BATCHES_AHEAD = 3


class PairSource(PrefetchingSource):
    """A subclass makes one `item` of a line of its list. Each batch may have a size of its own."""

    tops = (2, 2)
    root_field = "root_folder"
    words_per_item = 0  # of the random stream

    def setup(self, *shapes: Shape) -> None:
        super().setup()
        self.read_options()
        self.transform = self.read_transform()
        root = getattr(self.options, self.root_field, "")
        self.listing = PairList(self.source(), root, self.columns)
        # Its shapes are those of the first item read, so look at the draws that lie ahead.
        start = self.start(copy.deepcopy(self.context.noise.stream))
        first = self._item(next(self._lines(start)), [0] * self.words_per_item)
        self.shapes = [(self.options.batch_size, *array.shape) for array in first]

    def read_options(self) -> None:
        """Check the options and set `words_per_item`, without reading any file."""

    def read_transform(self) -> Transform:
        return transform_of(self.definition)

    @property
    def columns(self) -> list[str]:
        return ["an image's path", "that of its labels"]

    def item(self, line: Line, words: list[int]) -> list[np.ndarray]:
        """Its part of each top, given its random words. Raises ValueError."""
        raise NotImplementedError

    def item_shapes(self, height: int, width: int) -> list[Shape]:
        """Those of the `item` of an image of this size."""
        raise NotImplementedError

    def centred(self, image: np.ndarray) -> np.ndarray:
        """Less the mean, and scaled."""
        mean = self.transform.mean
        if len(mean) not in (1, len(image)) or mean.shape[1:] not in ((1, 1), image.shape[1:]):
            raise ValueError(f"it is {describe(image.shape)}, but the mean {describe(mean.shape)}")
        return (image - mean) * np.float32(self.transform.scale)

    def start(self, stream: RandomStream) -> Position:
        """Draw the seeds of its order and its transforms."""
        return list_start(self.options, bool(self.words_per_item), stream)

    def initialize(self, stream: RandomStream, filled: bool = True) -> None:
        super().initialize(stream)
        self.seek(self.start(stream))

    def _lines(self, start: Position) -> Iterator[Line]:
        lines, shuffled = self.listing.lines, self.options.shuffle
        rank, ranks = (0, 1) if shuffled else (self.rank, self.ranks)
        first = start.skipped + rank + start.records_read * ranks
        order = record_order(len(lines), shuffled, start.order_seed, first)
        return (lines[i] for i in islice(order, 0, None, ranks))

    def batches_from(self, start: Position) -> Iterator[list[np.ndarray]]:
        lines, stream, pool = self._lines(start), start.stream(self.words_per_item), decoders()

        def read() -> list[np.ndarray]:
            batch = list(islice(lines, self.options.batch_size))
            words = [stream.words(self.words_per_item).tolist() for _ in batch]
            items = list(pool.map(self._item, batch, words))
            for line, item in zip(batch, items, strict=True):
                for array, first in zip(item, items[0], strict=True):
                    if array.shape != first.shape:
                        shapes = f"{describe(array.shape)}, in a batch of {describe(first.shape)}"
                        raise self.listing.error(line, f"it is {shapes}")
            return [np.stack(parts, dtype=np.float32) for parts in zip(*items, strict=True)]

        return ahead(read, _BATCHES_AHEAD)

    def _item(self, line: Line, words: list[int]) -> list[np.ndarray]:
        try:
            return self.item(line, words)[: len(self.param.top)]
        except ValueError as cause:
            raise self.listing.error(line, str(cause)) from None
