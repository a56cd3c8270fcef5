"""A data layer without its data: the shapes that its options imply, and a guess at the rest."""

import copy
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

from ..data.names import DATABASE_NAME
from ..data.transform import Transform, transform_of
from ..errors import Diagnostic
from ..layers.base import Layer
from ..layers.data import BatchSource, ImageSource
from ..layers.pairs import PairSource
from ..layers.sources import Source
from ..proto.binary import Shape, describe
from ..proto.definitions import LayerDefinition
from ..proto.upgrade_v0 import TRANSFORM_FIELDS

# What to try for records of unknown shape, likeliest first. No two are of one size, so that a
# fault that reads the same for two of them does not come from the guess.
GUESSES: list[Shape] = [
    (3, 224, 224),
    (3, 32, 32),
    (1, 28, 28),
    (3, 227, 227),
    (3, 299, 299),
    (3, 513, 513),
    (3, 640, 640),
    (1, 768, 768),
    (2, 64, 64),
    (4, 96, 96),
    (6, 128, 128),
]
_MEAN_FILE = "transform_param", "mean_file"


# Each standard data set's shape of a record, and number of test records.
_STANDARD = {
    "cifar10": ((3, 32, 32), 10_000),
    "cifar10-held-out": ((3, 32, 32), 5_000),
    "cifar100": ((3, 32, 32), 10_000),
    "digits": ((1, 8, 8), 359),
    "fashion-mnist": ((1, 28, 28), 10_000),
    "mnist": ((1, 28, 28), 10_000),
}


def absent_files(layer: Layer) -> list[tuple[str, str]]:
    """The block and field of each file that a data layer names, and that is not there."""
    if not isinstance(layer, BatchSource):
        return []
    fields = (layer.options_name, "source"), _MEAN_FILE
    names = {(block, f): getattr(getattr(layer.param, block), f, "") for block, f in fields}
    return [key for key, name in names.items() if name and not layer.definition.origin.locate(name)]


class StandIn(Source):
    """Takes the place of a layer without bottoms. `given` has any tops' shapes that are known.

    `failure` is why the real layer could not be set up, if not for a file that is absent.
    """

    def __init__(
        self, real: Layer, given: dict[str, Shape], guess: int, failure: Diagnostic | None = None
    ) -> None:
        super().__init__(real.definition, real.context)
        self.given, self.guess, self.absent = given, guess, absent_files(real)
        self.reasons = [failure] if failure else [self._not_found(*key) for key in self.absent]
        self.options: Any = None
        if isinstance(real, BatchSource):
            BatchSource.setup(real)
            self.options = real.options
            if not guess and isinstance(real, ImageSource):
                real.warn_of_unused(TRANSFORM_FIELDS)
        self._real = real
        if isinstance(real, PairSource):
            real.read_options()
        self.has_labels = isinstance(real, ImageSource)  # if not, its other tops are guessed too
        self.guessed = False
        self.records: int | None = None  # how many it would read, if known
        self.basis = ""  # for the note that says how its shape was found
        if self.absent == [_MEAN_FILE] and isinstance(real, ImageSource) and not given:
            reader = type(real)(self._without_mean(), self.context)
            reader.setup()
            self.given = dict(zip(self.param.top, reader.shapes, strict=True))
            self.records, self.basis = reader.feed.source.size, ", from its records"

    def setup(self, *shapes: Shape) -> None:
        if isinstance(self._real, PairSource):
            return self._set_up_pairs(self._real.item_shapes)
        first, *others = self.param.top
        if isinstance(self._real, BatchSource) and self._real.implied_shapes(GUESSES[0]):
            return self._set_up_implied(self._real)
        shape = self.given.get(first) or self._record_shape()
        if len(shape) == 3 and (self.options or first not in self.given):
            shape = (self.options.batch_size if self.options else 1, *shape)
        label = shape[:1]
        if not self.has_labels and set(others) - set(self.given):
            self.guessed = True
            label = [label, (*label, 1, *shape[2:]), shape][self.guess % 3]
        self.shapes = [shape, *(self.given.get(name, label) for name in others)]

    def _set_up_implied(self, real: BatchSource) -> None:
        channels = self._known(transform_of(self._without_mean()))[0]
        records = [(channels or x[0], *x[1:]) for x in GUESSES]
        implied = [real.implied_shapes(record) or [] for record in records]
        self.guessed = self.param.top[0] not in self.given and any(x != implied[0] for x in implied)
        shapes = map(self.given.get, self.param.top, implied[self.guess])
        self.shapes = [(self.options.batch_size, *x) if len(x) == 3 else x for x in shapes]

    def _set_up_pairs(self, item_shapes: Callable[[int, int], list[Shape]]) -> None:
        tops, given = self.param.top, self.given.get(self.param.top[0], ())
        height, width = (*GUESSES[self.guess], *given)[-2:]
        self.guessed = not given and item_shapes(64, 64) != item_shapes(512, 512)
        self.basis = ", from its options"
        items = item_shapes(height, width)
        batch = given[: -len(items[0])][-1:] or (self.options.batch_size,)
        pairs = [(self.given.get(top, item), item) for top, item in zip(tops, items, strict=False)]
        self.shapes = [(*batch, *x) if len(x) == len(item) else x for x, item in pairs]

    def assumptions(self) -> list[Diagnostic]:
        """A note for each thing that was done without."""
        basis = " by a guess; --input-shape sets it" if self.guessed else self.basis
        first, *others = zip(self.param.top, map(describe, self.shapes), strict=True)
        labels = (f' and "{top}" to be {shape}' for top, shape in others if not self.has_labels)
        taken = f', so "{first[0]}" is taken to be {first[1]}{"".join(labels)}{basis}'
        return [reason.hinting(taken * (i == 0)) for i, reason in enumerate(self.reasons)]

    def _not_found(self, block: str, field: str) -> Diagnostic:
        name = getattr(getattr(self.param, block), field)
        return self.definition.describe(f'"{name}" was not found', block, field)

    def _record_shape(self) -> Shape:
        transform = transform_of(self._without_mean())
        channels, sides, likely = self._known(transform)
        sides = sides or ((transform.crop,) * 2 if transform.crop else None)
        guess = [likely, *GUESSES][self.guess] if likely else GUESSES[self.guess]
        self.guessed = not (channels and sides)
        record = (channels or guess[0], *(sides or guess[1:]))
        try:
            return transform.output_shape(record)
        except ValueError as cause:
            raise self.error(f"an image will not do: {cause}", "transform_param") from None

    def _without_mean(self) -> LayerDefinition:
        """Its definition, less a mean file that is absent."""
        param = copy.deepcopy(self.param)
        if _MEAN_FILE in self.absent and not param.transform_param.mean_value:
            param.transform_param.ClearField("mean_file")
        return LayerDefinition(param, self.definition.origin)

    def _known(self, transform: Transform) -> tuple[int, Shape | None, Shape | None]:
        """A record's channels and sides, as far as they are certain, and its likeliest shape."""
        options, source = self.options, PurePath(getattr(self.options, "source", ""))
        self.basis = ", from its options"
        if self.param.type == "WindowData":
            return 3, transform.mean.shape[1:] if transform.has_mean_file else None, None
        if self.param.type == "ImageData" and options.new_height and options.new_width:
            return 3 if options.is_color else 1, (options.new_height, options.new_width), None
        if transform.has_mean_file:
            self.basis = ", from its mean file"
            return len(transform.mean), transform.mean.shape[1:], None
        if self.param.type == "ImageData":
            return 3 if options.is_color else 1, None, None
        likely = None
        name = DATABASE_NAME.fullmatch(source.name)
        if name and name[1] in _STANDARD:
            (channels, *sides), records = _STANDARD[name[1]]
            likely = (channels, *(side + 2 * int(name[3] or 0) for side in sides))
            self.records = records if name[2] == "test" else None
            # Elsewhere than in Caffe's own place for it, it may have been padded or resized.
            if source.parent == PurePath("examples", name[1]) and transform.colour == "as stored":
                self.basis = f", as in {name[1]}"
                return channels, likely[1:], None
        if len(transform.mean) > 1:
            return len(transform.mean), None, likely
        return {"colour": 3, "grey": 1}.get(transform.colour, 0), None, likely
