"""Option messages for users' own layers, added to the schema at run time."""

import zlib
from functools import cache
from typing import Any, get_args, get_origin

from google.protobuf import descriptor_pb2

from .schema import FILE, LayerParameter, class_of

_Field = descriptor_pb2.FieldDescriptorProto
_TYPES = {bool: "TYPE_BOOL", int: "TYPE_INT64", float: "TYPE_DOUBLE", str: "TYPE_STRING"}


def add_layer_options(field: str, types: dict[str, Any]) -> Any:
    """Let a layer have `field { ... }` with these members. Returns the extension's descriptor."""
    if field in fields_of(LayerParameter.DESCRIPTOR):
        raise ValueError(f"{field} already exists; choose another name for the layer")
    file = descriptor_pb2.FileDescriptorProto(name=field, package="custom", dependency=[FILE.name])
    message = file.message_type.add(name=field.title().replace("_", ""))
    for number, (name, hint) in enumerate(types.items(), 1):
        listed = get_origin(hint) is list
        if (kind := get_args(hint)[0] if listed else hint) not in _TYPES:
            raise TypeError(f"{name} must be annotated as bool, int, float, str, or a list of one")
        label = _Field.LABEL_REPEATED if listed else _Field.LABEL_OPTIONAL
        message.field.add(name=name, number=number, type=_TYPES[kind], label=label)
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
