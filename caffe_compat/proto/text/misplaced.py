"""Explaining a field that its block does not have: misspelt, misplaced, or from elsewhere."""

from collections.abc import Collection, Iterator
from difflib import SequenceMatcher, get_close_matches
from typing import Any

from ...errors import excerpt
from ..extensions import fields_of
from ..homes import folded, fork_of
from ..origin import suggestion
from ..schema import CAFFE_LAYER_TYPES, LayerParameter, NetParameter, SolverParameter
from .syntax.tree import Block, Fault, Field, Word

# The blocks around a field, outermost first, each with the descriptor of its message.
Place = tuple[tuple[Any, Block], ...]

_NOUNS = {"NetParameter": "the net", "SolverParameter": "the solver", "LayerParameter": "the layer"}
_CAFFES_TYPES = {"", *map(folded, CAFFE_LAYER_TYPES)}
_OLD_FORM = {"blobs_lr": "lr_mult", "weight_decay": "decay_mult"}
# Caffe's word for what other frameworks call otherwise.
_CAFFES_WORD = {
    "bias": "bias_term",
    "epochs": "max_iter",
    "filters": "num_output",
    "kernel": "kernel_size",
    "learning_rate": "base_lr",
    "lr": "base_lr",
    "optimizer": "type",
    "out_channels": "num_output",
    "padding": "pad",
}


def unknown_field(written: Field, place: Place) -> Fault:
    name, kind = written.name, place[-1][0]
    cause = f'{kind.name} has no field "{excerpt(name)}" in BVLC Caffe'
    slip, fork = _slip(name, place), fork_of(name) or fork_of(f"{kind.name}.{name}")
    if not fork and kind.name == "LayerParameter" and name.endswith("_param"):
        joint = " If" if slip.endswith("?") else "; if"
        advice = f"{joint} the layer is your own, register it first (--layers FILE)"
        return Fault(written.line, cause + slip + advice, not slip)
    return Fault(written.line, cause + (fork or slip), bool(fork) or not slip)


def _slip(name: str, place: Place) -> str:
    """A hint, if the field seems to be one of ours that is misspelt or misplaced."""
    kind = place[-1][0]
    if kind.name == "LayerParameter" and name in _OLD_FORM:
        return f"; that is the old form of param {{ {_OLD_FORM[name]}: ... }}"
    if kind.name == "V1LayerParameter" and name in fields_of(LayerParameter.DESCRIPTOR):
        return "; `layers` is the old form: write `layer`, and the type in quotes"
    fields = list(fields_of(kind))
    if name.endswith("_param") and folded(_layer_type(place)) not in _CAFFES_TYPES:
        # In a fork's layer, one of our blocks with a word added is that layer's own.
        fields = [x for x in fields if not set(x.split("_")) < set(name.split("_"))]
    return _home(name, place) + _near(_CAFFES_WORD.get(name, name), fields)


def _near(name: str, fields: Collection[str]) -> str:
    """That two blocks both end in _param does not make them alike."""
    if name.endswith("_param"):
        stems = {folded(field): field for field in fields}
        fields = [stems[stem] for stem in get_close_matches(folded(name[:100]), stems, cutoff=0.7)]
    return suggestion(name, fields)


def _home(name: str, place: Place) -> str:
    """The nearest block that has this field. Of several, the one most like the layer's type."""
    layer_type = _layer_type(place)

    def likeness(way: tuple[str, ...]) -> float:
        return SequenceMatcher(None, way[0].removesuffix("_param"), layer_type).ratio()

    for kind, block in reversed(place):
        if name in fields_of(kind):
            return f"; it belongs in {_NOUNS.get(kind.name, kind.name)}, outside this block"
        if ways := list(_blocks_with(name, kind)):
            written = {field.name for field in block.fields}
            best = max(ways, key=lambda way: (way[0] in written, likeness(way), -len(way)))
            sure = best[0] in written or block is place[-1][1]
            nested = "".join(f"{step} {{ " for step in best) + " ".join("}" * len(best))
            return f"; it {'belongs in' if sure else 'is a field of'} {nested}"
    return _other_file(name, place[0][0])


def _other_file(name: str, root: Any) -> str:
    net, solver = NetParameter.DESCRIPTOR, SolverParameter.DESCRIPTOR
    if root is solver and (name in fields_of(net) or any(_blocks_with(name, net))):
        return "; it belongs in the net"
    return "; it belongs in the solver" if root is net and name in fields_of(solver) else ""


def _layer_type(place: Place) -> str:
    fields = (field for _, block in place[1:] for field in block.fields if field.name == "type")
    words = (value for field in fields for value in field.values if isinstance(value, Word))
    return next((word.text[:50].lower() for word in words), "")


def _blocks_with(name: str, kind: Any) -> Iterator[tuple[str, ...]]:
    """The ways from a message down to this field. A net and its solver are kept apart."""
    for field in fields_of(kind).values():
        inner = field.message_type
        if inner and inner.name not in ("NetParameter", "V1LayerParameter", "BlobProto"):
            if name in fields_of(inner):
                yield (field.name,)
            else:
                yield from ((field.name, *way) for way in _blocks_with(name, inner))
