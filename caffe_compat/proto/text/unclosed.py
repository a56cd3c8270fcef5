"""Finding the block whose closing brace is missing, by the fields that ended up inside it."""

from collections.abc import Iterator
from typing import Any

from ..extensions import field_named
from ..schema import repeats
from .syntax.braces import missing_brace
from .syntax.tree import Block, Fault, Field


def unclosed_block(root: Block, kind: Any, text: str) -> Fault:
    """The missing brace belongs before the first field that only an outer block can have."""
    holder = root.fields[-1]
    if stray := next(_strays(holder, [kind]), None):
        holder, before = stray
        fault = missing_brace(holder, before[:-1], text)
        return Fault(fault.line, f"{fault.cause} before line {before[-1].line}")
    while (fields := _fields_in(holder)) and _is_open(fields[-1]):
        holder = fields[-1]
    fault = missing_brace(holder, fields, text)
    return Fault(fault.line, f"{fault.cause}, or the file was cut short")


def _strays(holder: Field, outer: list[Any]) -> Iterator[tuple[Field, list[Field]]]:
    """Each block that holds a field of a block around it, with its fields up to that one."""
    own = field_named(outer[-1], holder.name)
    if not own or not (kind := own.message_type):
        return
    fields, seen = _fields_in(holder), set()
    for i, written in enumerate(fields):
        field = field_named(kind, written.name)
        fits = field and (repeats(field) or written.name not in seen)
        if not fits and any(field_named(each, written.name) for each in outer):
            yield holder, fields[: i + 1]
        seen.add(written.name)
        yield from _strays(written, [*outer, kind])


def _fields_in(holder: Field) -> list[Field]:
    last = holder.values[-1] if holder.values else None
    return last.fields if isinstance(last, Block) else []


def _is_open(field: Field) -> bool:
    return any(isinstance(value, Block) and not value.end for value in field.values)
