"""A text file as it was written, before the schema gives it a meaning."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ....errors import excerpt

MAX_DEPTH = 32  # Caffe's schema needs 5 levels, or twice that with lists

# A message as dicts, lists, strings, numbers and truth values.
Plain = dict[str, Any]


class EnumName(str):
    """Among plain values, a string that a prototxt writes without quotes."""


@dataclass
class Fault(Exception):
    line: int
    cause: str
    is_of_lacking_name: bool = False  # one from another Caffe, rather than a slip


@dataclass(slots=True)
class Word:
    line: int
    text: str
    quoted: bool = False


@dataclass(slots=True)
class Block:
    line: int
    fields: list["Field"] = field(default_factory=list)
    end: int = 0  # in a prototxt, the line of the closing brace


@dataclass(slots=True)
class Field:
    line: int
    name: str
    values: list[Word | Block]


@dataclass
class Document:
    root: Block
    # In a prototxt, quotes tell a string from a number. In JSON and YAML, only the schema does.
    strict: bool = False
    unclosed: bool = False  # a brace is missing; finding where takes the schema


# What JSON and YAML can have after a key.
Node = Word | Block | list["Node"]


def folded(name: str) -> str:
    return name.replace("_", "").lower()  # JSON may be in camel case


def listed(value: Any) -> list[Any]:
    """A plain field's values, whether it is repeated or not."""
    return value if isinstance(value, list) else [value]


def check_depth(depth: int, line: int) -> None:
    if depth > MAX_DEPTH:
        cause = f"blocks are nested more than {MAX_DEPTH} deep, which is the limit"
        raise Fault(line, f"{cause}; are closing brackets missing?")


def mapping(line: int, pairs: Iterable[tuple[Word, Node]]) -> Block:
    """A block of JSON or YAML. A repeated key is refused, since libraries disagree on it."""
    fields: dict[str, Field] = {}
    for key, node in pairs:
        if first := fields.get(key.text):
            cause = f'"{excerpt(key.text)}" is already given on line {first.line}'
            raise Fault(key.line, f"{cause}; remove one, or give several values as one list")
        items = node if isinstance(node, list) else [node]
        values = [item for item in items if not isinstance(item, list)]
        if len(values) < len(items):
            raise Fault(key.line, f'"{excerpt(key.text)}" holds a list inside a list')
        fields[key.text] = Field(key.line, key.text, values)
    return Block(line, list(fields.values()))


def document(root: Node) -> Document:
    if not isinstance(root, Block):
        raise Fault(1, "expected a net's or a solver's fields by name, such as layer or base_lr")
    return Document(root)
