"""Option messages for users' own layers, added to the schema at run time."""

import dataclasses
import inspect
import zlib
from collections.abc import Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from google.protobuf import descriptor_pb2

from .schema import ADDED, FILE, LayerParameter, class_of

_Field = descriptor_pb2.FieldDescriptorProto
_TYPES = {bool: "TYPE_BOOL", int: "TYPE_INT64", float: "TYPE_DOUBLE", str: "TYPE_STRING"}


Arguments = Mapping[str, inspect.Parameter]


def arguments_of(kind: type, but: str = "") -> dict[str, inspect.Parameter]:
    """Those of a constructor. One without an annotation has the type of its default."""
    hints = get_type_hints(kind if dataclasses.is_dataclass(kind) else kind.__init__)  # type: ignore[misc]
    return {
        name: argument.replace(annotation=hints.get(name, type(argument.default)))
        for name, argument in inspect.signature(kind).parameters.items()
        if name != but
    }


def _item_type(argument: inspect.Parameter) -> tuple[Any, bool]:
    """The type of an option, and whether it is repeated. `X | None` is X."""
    hint = argument.annotation
    if get_origin(hint) in (Union, UnionType) and get_args(hint)[1:] == (NoneType,):
        hint = get_args(hint)[0]
    return (get_args(hint)[0], True) if get_origin(hint) is list else (hint, False)


def _add_fields(message: Any, path: str, arguments: Arguments) -> None:
    for number, (name, argument) in enumerate(arguments.items(), 1):
        kind, listed = _item_type(argument)
        label = _Field.LABEL_REPEATED if listed else _Field.LABEL_OPTIONAL
        field = message.field.add(name=name, number=number, label=label)
        if dataclasses.is_dataclass(kind) and isinstance(kind, type) and path.count(".") < 16:
            nested = message.nested_type.add(name=f"{name.title().replace('_', '')}Options")
            field.type, field.type_name = _Field.TYPE_MESSAGE, f"{path}.{nested.name}"
            _add_fields(nested, field.type_name, arguments_of(kind))
        elif kind in _TYPES:
            field.type = getattr(_Field, _TYPES[kind])
        else:
            kinds = "bool, int, float, str, a dataclass of those, or a list of one"
            raise TypeError(f"{name} must be annotated as {kinds}")


def arguments_from(options: Any, arguments: Arguments, path: str) -> dict[str, Any]:
    """What a message gives a constructor. Raises LookupError if one that is needed is missing."""
    given = {}
    for field, value in options.ListFields():
        kind, listed = _item_type(arguments[field.name])
        items = list(value) if listed else [value]
        if field.message_type:
            inner = arguments_of(kind), f"{path}.{field.name}"
            items = [kind(**arguments_from(item, *inner)) for item in items]
        given[field.name] = items if listed else items[0]
    for name, argument in arguments.items():
        if argument.default is argument.empty and name not in given:
            raise LookupError(f"{path} needs {name}")
    return given


def add_layer_options(field: str, arguments: Arguments) -> Any:
    """Let a layer have `field { ... }` with these members. Returns the extension's descriptor."""
    known = fields_of(LayerParameter.DESCRIPTOR).get(field)
    if known and known.full_name not in ADDED.owners:  # a user's block hides a fork's
        raise ValueError(f"{field} already exists; choose another name for the layer")
    file = descriptor_pb2.FileDescriptorProto(name=field, package="custom", dependency=[FILE.name])
    message = file.message_type.add(name=field.title().replace("_", ""))
    _add_fields(message, f".custom.{message.name}", arguments)
    file.extension.add(
        name=field,
        number=100_000_000 + zlib.crc32(field.encode()) % 100_000_000,  # the same in every run
        label=_Field.LABEL_OPTIONAL,
        type=_Field.TYPE_MESSAGE,
        type_name=f".custom.{message.name}",
        extendee=".caffe.LayerParameter",
    )
    FILE.pool.Add(file)
    fields_of.cache_clear()
    extension = FILE.pool.FindExtensionByName(f"custom.{field}")
    class_of(extension.message_type)
    return extension


@cache
def fields_of(kind: Any) -> dict[str, Any]:
    """A message type's fields by name, with the options of users' layers among them."""
    return {field.name: field for field in (*kind.fields, *FILE.pool.FindAllExtensions(kind))}


def field_named(kind: Any, name: str, camel_case: bool = False) -> Any:
    """A field's descriptor, or None. Protobuf's own JSON spells `base_lr` as `baseLr`."""
    if (field := fields_of(kind).get(name)) or not camel_case:
        return field
    return next((each for each in kind.fields if each.camelcase_name == name), None)
