"""Finding the comments of a YAML file. Their indentation says which block they are in."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import yaml

from .comments import Comments, attach
from .tree import Block, Field, Word

_LINE_BREAK = re.compile("[\n\x85\u2028\u2029]")


def find_comments(root: Block, text: str, loader: Any) -> Comments:
    """The library passes over them, so they are what follows the last token of a line."""
    lines = _LINE_BREAK.split(text)
    rests = dict(enumerate(lines, 1))
    tokens: Iterator[Any] = yaml.scan(text, loader)
    for token in tokens:
        start, end = token.start_mark, token.end_mark
        rests |= dict.fromkeys(range(start.line + 1, end.line + 1), "")
        if (start.line, start.column) != (end.line, end.column) and end.line < len(lines):
            rests[end.line + 1] = lines[end.line][end.column :]
    found = {number: rest.lstrip() for number, rest in rests.items() if "#" in rest}
    return attach(root, lines, found, partial(_span, ["", *lines]))


def _span(lines: list[str], field: Field, value: Word | Block) -> tuple[int, float]:
    """From its dash or its key, to the last line that is indented further. Lines count from 1."""
    if isinstance(value, Word):
        return max(value.line, field.line), 0
    first, column = _opener(lines, field, value)
    last = first
    for number in range(first + 1, len(lines)):
        text = lines[number].lstrip()
        if text and len(lines[number]) - len(text) > column:
            last = number
        elif text and not text.startswith("#"):
            break
    is_one_line = last == first and re.match(r"(-|\w+:) *[{\[]", lines[first][column:])
    return first, last if is_one_line else last + 0.5


def _opener(lines: list[str], field: Field, block: Block) -> tuple[int, int]:
    """The line and column of the dash before a block, or else of its field's name."""
    for number in range(block.line, field.line, -1):
        text = lines[number].lstrip()
        if text.startswith(("-", "{")):
            return number, len(lines[number]) - len(text)
        if number < block.line and text and not text.startswith("#"):
            break
    line = lines[field.line]
    return field.line, len(line) - len(line.lstrip(" -"))
