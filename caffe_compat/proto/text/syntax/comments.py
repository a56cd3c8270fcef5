"""A file's comments, each tied to the field that it stands by."""

import math
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from .strings import quote
from .tree import Block, Field, Word, folded

Key = tuple[str, int]  # a field's folded name, and the index among its repeats
# The lines on which one of a field's values starts and ends. An end may lie between two lines.
Span = Callable[[Field, Word | Block], tuple[int, float]]

# What ends a line or is refused in either syntax, or acts on a terminal.
_UNSAFE = re.compile(
    "[\0-\x08\n-\x1f\x7f-\x9f\u2028\u2029\ud800-\udc7f\udd00-\udfff\ufeff\ufffe\uffff]"
)


@dataclass
class Comments:
    """Those of a field and of all that it holds, or of a whole file.

    Each is one line, with or without its "#". An empty one is a blank line.

        comments = Comments(above=["The file's header.", ""])
        comments.at("layer", 2).at("convolution_param").at("num_output").beside = "the width"
    """

    above: list[str] = field(default_factory=list)
    beside: str = ""  # at the end of its first line
    last: list[str] = field(default_factory=list)  # in a block or file, after its last field
    fields: dict[Key, "Comments"] = field(default_factory=dict)
    # If they were read from a file: the field as it was written, and all the names in its block.
    written: str = ""
    order: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.above or self.beside or self.last or any(self.fields.values()))

    def at(self, name: str, index: int = 0) -> "Comments":
        """Those of one of its fields, to be read or added to."""
        return self.fields.setdefault((folded(name), index), Comments())

    def of(self, name: str, index: int = 0) -> "Comments":
        """The same, only to be read."""
        return self.fields.get((folded(name), index), _NONE) if self.fields else _NONE

    def take(self, name: str, index: int = 0) -> "Comments":
        return self.fields.pop((folded(name), index), Comments())

    def ending(self, line: str) -> str:
        """The field's first line, with the comment beside it."""
        return f"{line}  {_marked(self.beside)}" if self.beside else line

    def commented_out(self, indent: str = "") -> Iterator[str]:
        """As lines that stand alone, for a field that is gone. Each still says what it was on."""
        yield from self.above
        if self.written or self.beside:
            yield self.ending(f"# {indent}{self.written}")
        for inner in filter(None, self.fields.values()):
            yield from inner.commented_out(indent + "  ")
        yield from self.last
        if re.match(r"\w+ {", self.written):
            yield f"# {indent}}}"


_NONE = Comments()


def comment_lines(comments: Iterable[str], indent: str = "") -> list[str]:
    return [indent + _marked(text) if text else "" for text in comments]


def _marked(text: str) -> str:
    text = _UNSAFE.sub(lambda char: ascii(char[0])[1:-1], text)
    return text if text.startswith("#") else f"# {text}"


def attach(root: Block, lines: Sequence[str], found: Mapping[int, str], span: Span) -> Comments:
    """`found` has the comments by line. One that stands alone belongs to what follows it."""
    comments = Comments()
    owners: dict[int, Comments] = {}  # of the comment at the end of each line
    gaps: list[tuple[float, list[str]]] = [(math.inf, comments.last)]  # each by its end

    def visit(block: Block, start: int, outer: Comments) -> None:
        repeats: Counter[str] = Counter()
        for written, value in ((x, value) for x in block.fields for value in x.values):
            own = outer.at(written.name, repeats[written.name])
            repeats[written.name] += 1
            outer.order.append(folded(written.name))
            if written.line < start:  # it came by a YAML alias
                continue
            first, end = span(written, value)
            own.written, owners[first] = _as_written(written.name, value), own
            gaps.append((first, own.above))
            if isinstance(value, Block):
                visit(value, first, own)
                gaps.append((end, own.last))
                if end == first:
                    owners[first] = own

    visit(root, 0, comments)
    gaps.sort(key=lambda gap: gap[0])
    ends = [end for end, _ in gaps]
    for number, line in enumerate(lines, 1):
        text = found.get(number, "").rstrip()
        if text and number in owners:
            owners[number].beside = text
        elif text or not line.strip():
            gap = gaps[bisect_left(ends, number)][1]
            if text or gap[-1:] != [""]:
                gap.append(text)
    if first_field := next(iter(comments.fields.values()), None):
        comments.above, first_field.above = set_apart(first_field.above)
    _tidy(comments)
    opening = comments.above if comments.order else comments.last
    if opening[:1] == [""]:
        del opening[0]
    return comments


def set_apart(above: list[str]) -> tuple[list[str], list[str]]:
    """Those that a blank line parts from the field below, and those that touch it."""
    end = max((i + 1 for i, text in enumerate(above) if not text), default=0)
    return above[:end], above[end:]


def _as_written(name: str, value: Word | Block) -> str:
    """Of a block, only its opening and any name."""
    if isinstance(value, Block):
        names = (each for x in value.fields if x.name == "name" for each in x.values)
        return " ".join([name, "{", *(_as_written("name", each) for each in names)])
    return f"{name}: {quote(value.text) if value.quoted else value.text}"


def _tidy(comments: Comments) -> None:
    """Drop the fields without comments, and the blank lines that part nothing."""
    if comments.above == [""]:
        comments.above = []
    if comments.last[-1:] == [""]:
        del comments.last[-1]
    for inner in comments.fields.values():
        _tidy(inner)
    comments.fields = {key: inner for key, inner in comments.fields.items() if inner}
