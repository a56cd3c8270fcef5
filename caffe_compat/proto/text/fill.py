"""Filling a message from a parsed file, and finding all that does not fit the schema."""

from collections.abc import Iterator
from typing import Any

from google.protobuf.message import Message

from ..extensions import field_named
from ..homes import fork_of
from ..schema import ADDED, repeats
from .misplaced import Place, unknown_field
from .syntax.tree import Block, Fault, Field, Word
from .values import NULLS, value_of


def fill(message: Message, block: Block, strict: bool, outer: Place = ()) -> Iterator[Fault]:
    """Set the fields that fit, and yield a fault for each of the others."""
    place = (*outer, (message.DESCRIPTOR, block))
    first_lines: dict[str, int] = {}
    for written in block.fields:
        field = field_named(message.DESCRIPTOR, written.name, camel_case=not strict)
        if field is None:
            yield unknown_field(written, place)
            continue
        if len(written.values) > 1 and field.full_name in ADDED.lists:
            field = field_named(message.DESCRIPTOR, ADDED.lists[field.full_name])
        if not repeats(field):
            if fault := _once(written, first_lines.get(field.name), message.DESCRIPTOR.name):
                yield fault
                continue
            first_lines[field.name] = written.line
        for value in written.values:
            try:
                if field.message_type:
                    inner = _block(value, field, strict)
                    yield from fill(_new_message(message, field), inner, strict, place)
                else:
                    _set(message, field, value_of(_word(value, field), field, strict))
            except Fault as fault:
                yield fault


def _once(written: Field, first_line: int | None, owner: str) -> Fault | None:
    if first_line:
        if fork := fork_of(f"{owner}.{written.name}[]"):
            return Fault(written.line, f"{written.name} is given more than once{fork}", True)
        return Fault(
            written.line, f"{written.name} is already given on line {first_line}; keep one"
        )
    if len(written.values) != 1:
        return Fault(written.line, f"{written.name} takes one value, not a list")
    return None


def _block(value: Word | Block, field: Any, strict: bool) -> Block:
    if isinstance(value, Block):
        return value
    if not strict and value.text in NULLS and not repeats(field):
        return Block(value.line)
    example = next(iter(field.message_type.fields_by_name), "")
    cause = f"{field.name} takes a block of fields, as in {field.name}: {{ {example}: ... }}"
    raise Fault(value.line, cause)


def _word(value: Word | Block, field: Any) -> Word:
    if isinstance(value, Block):
        raise Fault(value.line, f"{field.name} takes a value, not a block of fields")
    return value


def _new_message(message: Message, field: Any) -> Message:
    inner = message.Extensions[field] if field.is_extension else getattr(message, field.name)
    if repeats(field):
        return inner.add()
    inner.SetInParent()
    return inner


def _set(message: Message, field: Any, value: Any) -> None:
    if repeats(field):
        getattr(message, field.name).append(value)
    else:
        setattr(message, field.name, value)
