"""A net that is ready for images: deployed, with its preprocessing, at a batch that suits."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch

from ..convert.carry import doubt_weights
from ..convert.deploy import deploy
from ..convert.model import Model, is_data_layer
from ..data.overrides import Overrides
from ..data.pixels import read_image
from ..data.preprocessing import read_preprocessing
from ..data.reader import decoders
from ..engine.engine import Engine
from ..engine.runner import Runner, place
from ..errors import CaffeError
from ..files import StrPath
from ..glog import log
from ..graph.outline import partial_outline
from ..graph.prune import is_score
from ..layers.normalization import BatchNorm
from ..layers.sources import Input
from ..load import ready_net
from ..proto.definitions import read_net
from ..proto.schema import TEST, NetState
from ..proto.weights.files import read_weights

_T = TypeVar("_T")
_U = TypeVar("_U")

_MOST_IMAGES, _MOST_VALUES = 256, 16 * 3 * 224 * 224  # in a batch


def read_model(path: StrPath, level: int, stages: Sequence[str]) -> Model:
    definition = read_net(path)
    definition.param.state.MergeFrom(NetState(phase=TEST, level=level, stage=stages))
    return Model(definition, None)


class Predictor:
    """`count` is how many images are to come. A training net is deployed first."""

    def __init__(
        self,
        model: Model,
        weights: Sequence[StrPath],
        engine: Engine,
        overrides: Overrides,
        count: int,
    ) -> None:
        if not weights:
            raise CaffeError("-weights names no file")
        stored = [read_weights(path) for path in weights]
        model = replace(model, weights=stored[0] if len(stored) == 1 else None)
        if any(is_data_layer(x.param) or is_score(x.param) for x in model.layers()):
            notes: list[str] = []
            model = deploy(model, {}, notes)
            for note in notes:
                log.info(note)
        doubt_weights(model)
        self.net = net = ready_net(_batched(model, count).definition, stored, NetState(phase=TEST))
        source = next((layer for layer in net.sequence if isinstance(layer, Input)), None)
        if not source or len(net.inputs) != 1 or len(source.shapes[0]) < 2 or not net.outputs:
            raise net.origin.error("this command needs a deploy net, with one Input of four axes")
        self._source = source
        self.batch_size, self.shape = source.shapes[0][0], source.shapes[0][1:]
        stated = read_preprocessing(source.definition)
        self._overrides = overrides
        # Whether neither the net nor the user says how to prepare an input.
        self.is_bare = not stated and overrides == Overrides(overrides.labels)
        self.record = overrides.applied(stated, self.shape[0]).with_mean_image(source.definition)
        self._mean, self._scale = self.record.mean_and_scale(self.shape[1:])
        if not self.is_bare:
            self._require_images()
        place(net, engine)
        self._runner = Runner(net, engine)

    def _require_images(self) -> None:
        if cause := self.record.misfit(self.shape):
            raise self._source.error(cause)

    def expect_files(self) -> None:
        """Check that image files can become this net's input."""
        self._require_images()
        if self.is_bare:
            cause = "it records no preprocessing, so it is given pixels from 0 to 255"
            hint = "; use the training net as -model, or give --mean, --scale or --rgb"
            log.warning(self._source.definition.describe(cause).hinting(hint))

    def labels(self, count: int) -> Sequence[str]:
        """The names of so many classes, or none."""
        self._overrides.check_labels(self.record, count, self._source.definition.origin)
        return self.record.labels[-count:]

    def pixels(self, path: Path) -> np.ndarray:
        return read_image(path, lambda encoded: self.record.pixels(encoded, self.shape[1:]))

    def outputs(self, pixels: Sequence[np.ndarray]) -> dict[str, torch.Tensor]:
        """Of a whole batch, though these may not fill it."""
        inputs = (np.stack(pixels) - self._mean) * self._scale
        self._source.top(0)[: len(pixels)] = torch.from_numpy(inputs).view(-1, *self.shape)
        return self._runner.score().outputs

    def batches(
        self, items: Iterable[_T], read: Callable[[_T], _U], skips: Callable[[_T], bool]
    ) -> Iterator[tuple[list[_T], list[_U]]]:
        """Items with what is read from them, on other threads and a batch ahead.

        If reading fails, an item that it `skips` gets a warning, and any other an error.
        """
        remaining = iter(items)
        with decoders() as pool:
            coming = [(x, pool.submit(read, x)) for x in islice(remaining, self.batch_size)]
            while current := coming:
                coming = [(x, pool.submit(read, x)) for x in islice(remaining, self.batch_size)]
                good, results = [], []
                for item, future in current:
                    try:
                        results.append(future.result())
                        good.append(item)
                    except CaffeError as error:
                        if not skips(item):
                            raise
                        log.warning(f"Skipped {error.faults[0].escaped()}")
                if good:
                    yield good, results


def _batched(model: Model, count: int) -> Model:
    """With another batch size, if that changes nothing else in any blob."""
    changed = model.with_layers(model.layers())
    params = [layer.param for layer in changed.definition.layers]
    shapes = [shape.dim for param in params for shape in param.input_param.shape]
    if len(shapes) != 1 or len(shapes[0]) < 2 or any(x.type == "Python" for x in params):
        return model
    most = _MOST_VALUES // max(1, int(np.prod(shapes[0][1:])))
    passes = -(-count // max(1, min(most, _MOST_IMAGES)))
    shapes[0][0] = size = -(-count // passes)  # even batches, so that the last is nearly full
    old, new = (partial_outline(x.definition, NetState(phase=TEST)) for x in (model, changed))
    if old.faults or new.faults:
        return model
    mixes = any(isinstance(x, BatchNorm) and not x.use_global_stats for x in old.sequence)
    tops = [top for node in old.nodes for top in node.tops]
    follows = all(new.shapes[top] == (size, *old.shapes[top][1:]) for top in tops)
    return changed if follows and not mixes else model
