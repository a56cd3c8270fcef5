"""YAML. The schema types each value, so `name: no` and `1e-5` mean what they say."""

import re
from typing import Any

import yaml

from ....errors import excerpt
from .comments import Comments
from .strings import BAD_ESCAPE
from .tree import (
    Block,
    Document,
    Fault,
    Field,
    Node,
    Word,
    check_depth,
    document,
    mapping,
)
from .yaml_comments import find_comments
from .yaml_writer import dump as dump

MAX_ALIASED = 1_000_000  # values that aliases may add to a file

_TAGS = {
    None,
    "!",
    *(f"tag:yaml.org,2002:{t}" for t in ("str", "int", "float", "bool", "map", "seq")),
}
# The tabs on a line without a value, and the no-break spaces before a value. YAML refuses both.
_SPACING = re.compile(r"(?m)^(?:[ \t\xa0]+(?=#|$)|[ \xa0-]*(?:\w+:[ \xa0]+)?)")
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def parse(text: str) -> Document:
    text = _spaced(text)
    if odd := yaml.reader.Reader.NON_PRINTABLE.search(text):
        cause = "this line is not UTF-8, or has a control character; save the file as UTF-8"
        raise Fault(text.count("\n", 0, odd.start()) + 1, cause)
    try:
        tree = document(_Reader(text).read())
    except yaml.MarkedYAMLError as error:
        raise _fault(error, text.split("\n")) from None
    # Keys that start with x- only hold anchors.
    tree.root.fields = [field for field in tree.root.fields if not field.name.startswith("x-")]
    return tree


def comments(text: str) -> Comments:
    return find_comments(parse(text).root, _spaced(text), _LOADER)


def _spaced(text: str) -> str:
    return _SPACING.sub(lambda spacing: re.sub(r"[\t\xa0]", " ", spacing[0]), text)


class _Reader:
    def __init__(self, text: str) -> None:
        self.events = yaml.parse(text, _LOADER)
        self.anchors: dict[str, tuple[Node, int]] = {}  # each with its count of values
        self.written = self.aliased = 0

    def read(self) -> Node:
        root = None
        for event in self.events:
            if isinstance(event, yaml.NodeEvent):
                node = self.node(event, 0)
                if root is None:
                    root = node
                elif not isinstance(node, Word) or node.text:
                    raise Fault(_line(event), 'a file holds one document; remove the "---" above')
        return Block(1) if root is None else root

    def node(self, event: Any, depth: int) -> Node:
        line, before = _line(event), self.written + self.aliased
        check_depth(depth, line)
        if isinstance(event, yaml.AliasEvent):
            return self.alias(str(event.anchor), line)
        if event.tag not in _TAGS:
            raise Fault(line, f"the tag {excerpt(event.tag)} has no meaning here; remove it")
        self.written += 1
        node: Node
        if isinstance(event, yaml.ScalarEvent):
            self.written += len(event.value) // 100  # a long string weighs as many short ones
            node = Word(line, event.value, quoted=bool(event.style))
        else:
            node = []
            while not isinstance(inner := next(self.events), yaml.CollectionEndEvent):
                node.append(self.node(inner, depth + 1))
            if isinstance(event, yaml.MappingStartEvent):
                node = _block(line, node)
        if event.anchor:
            self.anchors[event.anchor] = node, self.written + self.aliased - before
        return node

    def alias(self, name: str, line: int) -> Node:
        if name not in self.anchors:
            raise Fault(line, f"there is no finished anchor &{excerpt(name)} above this line")
        node, size = self.anchors[name]
        self.aliased += size
        if self.aliased > MAX_ALIASED:
            raise Fault(line, f"aliases add more than {MAX_ALIASED:,} values, which is the limit")
        return node


def _block(line: int, nodes: list[Node]) -> Block:
    """A mapping from its keys and values in turn. Its own keys beat those that `<<` merges in."""
    keys = [key for key in nodes[::2] if isinstance(key, Word)]
    if len(keys) != len(nodes) // 2:
        raise Fault(line, "expected a field's name before the colon")
    fields: dict[str, Field] = {}
    own = {field.name: field for field in mapping(line, zip(keys, nodes[1::2], strict=True)).fields}
    if merge := own.pop("<<", None):
        for merged in reversed(merge.values):
            if not isinstance(merged, Block):
                raise Fault(merge.line, '"<<" takes the alias of a block, as in `<<: *name`')
            fields |= {field.name: field for field in merged.fields}
    return Block(line, list((fields | own).values()))


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _fault(error: Any, lines: list[str]) -> Fault:
    """The library marks where it stopped, and where the piece that it was reading began."""
    stop, start = error.problem_mark, error.context_mark or error.problem_mark
    here, first = (min(mark.line + 1, len(lines)) for mark in (stop, start))
    line, opener = lines[here - 1], lines[first - 1][start.column : start.column + 1]
    check_depth(line.count("[") + line.count("{") - line.count("]") - line.count("}"), here)
    if re.match(r"[ -]*\t", line):
        return Fault(here, "YAML is indented with spaces; replace the tabs")
    in_token = isinstance(error, yaml.scanner.ScannerError)
    if in_token and opener in ("'", '"'):
        escapes = "\\" in line[: stop.column + 1]
        return Fault(here, BAD_ESCAPE) if escapes else Fault(first, "a closing quote is missing")
    if opener in ("[", "{"):
        return Fault(first, 'a bracket that opens here lacks a "," or is never closed')
    for number in (first, max(first - 1, 1)) if in_token else ():
        if re.match(r"[ -]*\w+(:\S| *=| +[^ :])", lines[number - 1]):
            return Fault(number, 'expected ": " after the name, with the space')
    cause = f"not valid YAML ({excerpt(error.problem)}); check the indentation and quotes"
    return Fault(first if in_token else here, cause)
