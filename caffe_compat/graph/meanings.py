"""Which fork's meaning each layer's type has, and the fields of forks that nothing honours."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property

from ..errors import CaffeError, Diagnostic
from ..layers.base import MEANINGS, Layer
from ..proto.binary import Shape, blob_shape
from ..proto.definitions import LayerDefinition, NetDefinition
from ..proto.forks import BVLC, ForkField, fork_fields, import_from_forks, titled
from ..proto.schema import CAFFE_LAYER_TYPES
from ..proto.weights.files import read_weights

import_from_forks("layers")

Choices = dict[str, type[Layer]]  # by fork


class Interpreter:
    """Narrows down the meanings of a type, in the order that docs/forks.md gives."""

    def __init__(self, net: NetDefinition, included: Sequence[LayerDefinition]) -> None:
        self._net, self._included = net, included
        self._fits_net: Callable[..., bool] = cache(lambda kind: kind.fits_net(net))
        self._faults: dict[str, Diagnostic] = {}  # by cause, so that each is given once
        for field in fork_fields(net.param):
            if not field.is_accepted:
                self._note(net.origin.at(field.path[0]).describe(field.unsupported()))

    @property
    def faults(self) -> list[Diagnostic]:
        return list(self._faults.values())

    def settle(self, layer: LayerDefinition) -> LayerDefinition:
        """The layer with its fork. After a fault, that is the likeliest one."""
        name = layer.param.type
        if not (choices := MEANINGS.get(name)):
            return layer
        if BVLC in choices and name not in CAFFE_LAYER_TYPES:  # a user's own layer
            return replace(layer, fork=BVLC)
        fields = [x for x in fork_fields(layer.param) if _matters(x, choices)]
        if len(choices) > 1:
            choices = self._narrowed(choices, layer, fields)
        fork, kind = next(iter(choices.items()))
        if unread := [field for field in fields if not field.is_honoured_by(kind)]:
            where = f" in {name}" + f" as {fork} has it" * (len(MEANINGS[name]) > 1)
            for field in unread:
                if not any(other.path == field.path[:-1] for other in unread):
                    self._note(layer.describe(field.unsupported(where), *field.path))
        elif len(choices) > 1:
            flags = " or ".join(f"--fork {fork}" for fork in sorted(choices))
            cause = f'"{name}" differs between forks, and here may be that of {titled(choices)}'
            remedy = f"; say which with {flags} (in Python, fork=...)"
            hints = (f". {x.difference}" for x in choices.values() if x.difference)
            doubt = layer.describe(cause, "type").hinting(remedy, *dict.fromkeys(hints))
            # The file is valid Caffe, and with no weights there is no trained result to spoil.
            if fork == BVLC and not self._net.choice.weights:
                layer = replace(layer, doubt=doubt.hinting(". For now it is BVLC's"))
            else:
                self._note(doubt)
        try:
            kind.complete(layer, self._included)
        except CaffeError as error:
            self._note(error.faults[0])
        return replace(layer, fork=fork)

    def _narrowed(
        self, choices: Choices, layer: LayerDefinition, fields: Sequence[ForkField]
    ) -> Choices:
        for fork in layer.fork, *self._net.choice.forks:  # a pickled module knows its layers' own
            if fork in choices and (fork != BVLC or not fields):
                return {fork: choices[fork]}
        choices = _best(choices, lambda _, kind: sum(x.is_honoured_by(kind) for x in fields))
        choices = _best(choices, lambda _, kind: _takes_blobs(kind, layer) and kind.fits(layer))
        choices = _best(choices, lambda _, kind: self._fits_net(kind))
        if len(choices) > 1 and BVLC not in choices and (shapes := self._stored_shapes(layer)):
            choices = _best(choices, lambda _, kind: kind.fits_weights(shapes))
        if len(choices) > 1:
            choices = _best(choices, lambda fork, _: self._signs[fork])
        if len(choices) > 1 and BVLC in choices:
            rivals = {f: kind for f, kind in choices.items() if kind.contests(layer, self._net)}
            return {BVLC: choices[BVLC], **rivals}
        # A fork that extends another's layer is chosen only for some sign of it.
        return _best(choices, lambda _, kind: set(kind.__mro__[1:]).isdisjoint(choices.values()))

    @cached_property
    def _signs(self) -> Counter[str]:
        """For each fork, how many of the file's types and fields it has, and BVLC Caffe lacks."""
        params = [layer.param for layer in self._net.whole]
        found = {x.path: x.forks for p in (self._net.param, *params) for x in fork_fields(p)}
        types = [MEANINGS.get(name, {}) for name in {param.type for param in params}]
        owners = *found.values(), *(forks for forks in types if BVLC not in forks)
        return Counter(fork for forks in owners for fork in forks)

    def _stored_shapes(self, layer: LayerDefinition) -> list[Shape]:
        return list(map(blob_shape, layer.param.blobs)) or self._stored.get(layer.param.name, [])

    @cached_property
    def _stored(self) -> dict[str, list[Shape]]:
        layers = (x for path in self._net.choice.weights for x in read_weights(path).holders())
        return {layer.name: [blob.shape for blob in layer.blobs] for layer in layers}

    def _note(self, fault: Diagnostic) -> None:
        self._faults.setdefault(fault.cause, fault)


def _best(choices: Choices, score: Callable[[str, type[Layer]], int]) -> Choices:
    scores = {fork: score(fork, kind) for fork, kind in choices.items()}
    return {fork: kind for fork, kind in choices.items() if scores[fork] == max(scores.values())}


def _takes_blobs(kind: type[Layer], layer: LayerDefinition) -> bool:
    bottoms, tops = len(layer.param.bottom), len(layer.param.top) or kind.is_loss
    return kind.bottoms[0] <= bottoms <= kind.bottoms[1] and kind.tops[0] <= tops <= kind.tops[1]


def _matters(field: ForkField, choices: Choices) -> bool:
    """As in Caffe, a layer ignores the block of another type."""
    if field.is_accepted:
        return False
    block = field._replace(path=field.path[:1])
    if not block.name.endswith("_param") or any(map(block.is_honoured_by, choices.values())):
        return True
    return not any(block.is_honoured_by(x) for kinds in MEANINGS.values() for x in kinds.values())
