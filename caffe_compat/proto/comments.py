"""The comments of a net or solver, following its layers through upgrades and edits."""

from collections.abc import Iterator
from pathlib import Path

from .definitions import LayerDefinition, NetDefinition, SolverDefinition
from .origin import FieldPath, Origin
from .schema import LayerParameter
from .text.as_values import to_plain
from .text.files import write_text
from .text.syntax import form_of, json
from .text.syntax.comments import Comments, set_apart
from .text.syntax.tree import folded
from .upgrade import V1_PARAM_SPECS
from .upgrade_v0 import TRANSFORM_FIELDS, V0_NAMES

Definition = NetDefinition | SolverDefinition

_V1_SPECS = {folded(old): new for old, new in V1_PARAM_SPECS.items()}


def write_definition(path: Path, definition: Definition, notes: list[str]) -> None:
    """As text, with the comments of its file."""
    comments = comments_of(definition)
    if comments and form_of(path) is json:
        notes.append("JSON has no comments, so the source's are left out; YAML would keep them")
    write_text(path, definition.param, comments)


def comments_of(definition: Definition) -> Comments:
    """Those of its file, for `write_text` to put in its message as that is now."""
    comments = definition.origin.comments()
    if isinstance(definition, NetDefinition):
        return _follow_layers(definition, comments) if comments else comments
    if definition.param.HasField("type") and comments.of("solver_type"):
        comments.fields["type", 0] = comments.take("solver_type")
    comments.order = ["type" if name == folded("solver_type") else name for name in comments.order]
    return comments


def _follow_layers(net: NetDefinition, comments: Comments) -> Comments:
    if not comments.above:  # a file's first words are its header, even if they touch a layer
        first = comments.at(comments.order[0]) if comments.order else Comments()
        comments.above, first.above = first.above, []
    written = _take_layers(net.origin, comments)
    own = [x for x in net.layers if x.origin.source is net.origin.source]
    kept = {origin.path for x in own for origin in (x.origin, *x.origin.merged)}
    comments.last[:0] = _pass_on_headings(written, kept)
    for index, layer in enumerate(net.layers):
        if layer.origin.source is net.origin.source:
            comments.fields["layer", index] = _of_layer(layer, written)
    return comments


def _take_layers(net: Origin, comments: Comments) -> dict[FieldPath, Comments]:
    """Each layer's, by where it was written. The old `input` fields count as the first layer."""
    written = {}
    if "input" in comments.order and {"inputdim", "inputshape"}.intersection(comments.order):
        written[net.at("input").path] = _take_inputs(comments)
    for name in "layer", "layers":
        for index in range(comments.order.count(name)):
            written[net.at(name, index).path] = comments.take(name, index)
    comments.order = ["layer" if name == "layers" else name for name in comments.order]
    return written


def _take_inputs(net: Comments) -> Comments:
    layer, inputs = Comments(), net.order.count("input")
    axes = net.order.count(folded("input_dim")) // inputs
    for index in range(inputs):
        layer.fields["top", index] = net.take("input", index)
        shape = layer.at("input_param").fields["shape", index] = net.take("input_shape", index)
        for axis in range(axes):
            shape.fields["dim", axis] = net.take("input_dim", index * axes + axis)
    layer.above, layer.at("top").above = layer.at("top").above, []
    return layer


def _pass_on_headings(written: dict[FieldPath, Comments], kept: set[FieldPath]) -> list[str]:
    """Comments that a blank line parts from a dropped layer stay, if the layer before them does.

    They go above the next layer that stays. Returns those that have none.
    """
    waiting: list[str] = []
    follows_kept = True
    for path, comments in written.items():
        if path in kept:
            comments.above[:0], waiting = waiting, []
        elif follows_kept and any(apart := set_apart(comments.above)[0]):
            waiting = apart
        follows_kept = path in kept
    return waiting


def _of_layer(layer: LayerDefinition, written: dict[FieldPath, Comments]) -> Comments:
    """Of layers that share an origin, the first takes its comments."""
    if layer.origin.path not in written:
        return Comments()
    comments = written.pop(layer.origin.path)
    if comments and layer.origin.path[-1][0] == "layers":
        _upgrade(comments, layer.param)
    for origin in layer.origin.merged:
        if merged := written.pop(origin.path, None):
            comments.last += _of_merged(merged)
    return comments


def _of_merged(comments: Comments) -> Iterator[str]:
    yield "# Merged into this layer:"
    yield from filter(None, comments.commented_out())


def _upgrade(comments: Comments, layer: LayerParameter) -> None:
    """Move the comments of an old layer's fields to where those fields have gone."""
    comments.order = []
    oldest = comments.take("layer")  # the block within a layer of 2013
    comments.above += filter(None, [*oldest.above, oldest.beside])
    comments.last[:0] = oldest.last
    old_fields, comments.fields = comments.fields | oldest.fields, {}
    blocks = {x: list(map(folded, v)) for x, v in to_plain(layer).items() if isinstance(v, dict)}
    renamed = {folded(old): folded(new) for old, new in V0_NAMES.items()}
    for (name, index), own in old_fields.items():
        home = comments
        if name in _V1_SPECS:
            home, name, index = comments.at("param", index), folded(_V1_SPECS[name]), 0
        elif (name, index) in oldest.fields:
            name = renamed.get(name, name)
            home = next((comments.at(x) for x, names in blocks.items() if name in names), home)
        home.fields[name, index] = own
    for options in "data_param", "image_data_param", "window_data_param":
        for name in filter(comments.of(options).of, TRANSFORM_FIELDS):
            comments.at("transform_param").fields[folded(name), 0] = comments.at(options).take(name)
