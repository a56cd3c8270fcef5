"""Finding a missing or extra brace by the indentation. The parser only notices it much later."""

from collections.abc import Iterator

from ....errors import excerpt
from .tree import Block, Fault, Field


def surplus_brace(root: Block, line: int, text: str) -> Fault:
    """The brace on `line` closes nothing. Blame an earlier one if it is indented too far."""
    indents = _indents(text)
    margin = min((indents[field.line] for field in root.fields), default=0)
    last = max((i for i, f in enumerate(root.fields) if indents[f.line] == margin), default=0)
    for field, block in _blocks(root.fields[last:]):
        if indents[block.end] > indents[block.line]:
            cause = f'this "}}" closes {excerpt(field.name)} of line {block.line}'
            return Fault(block.end, f"{cause}, so the one on line {line} is extra; remove one")
    return Fault(line, 'this "}" closes nothing; remove it')


def missing_brace(holder: Field, fields: list[Field], text: str) -> Fault:
    """`holder` is still open after its `fields`. The brace may be missing from the last of them."""
    indents, lines = _indents(text), text.split("\n")
    while fields and fields[-1].values and isinstance(last := fields[-1].values[-1], Block):
        starts_a_line = last.end and lines[last.end - 1].lstrip().startswith("}")
        if not starts_a_line or indents[last.end] >= indents[last.line]:
            break
        holder, fields = fields[-1], last.fields
    return Fault(holder.line, f'{excerpt(holder.name)} is never closed: a "}}" is missing')


def _indents(text: str) -> dict[int, int]:
    lines = enumerate(text.expandtabs(4).split("\n"), 1)
    return {number: len(line) - len(line.lstrip()) for number, line in lines}


def _blocks(fields: list[Field]) -> Iterator[tuple[Field, Block]]:
    """Every block, with its field, in the order of their closing braces."""
    for field in fields:
        for value in field.values:
            if isinstance(value, Block):
                yield from _blocks(value.fields)
                yield field, value
