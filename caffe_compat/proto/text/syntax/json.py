"""JSON, with the fields named as in a prototxt."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from .comments import Comments
from .strings import BAD_ESCAPE
from .tree import Document, Fault, Node, Plain, Word, check_depth, document, mapping

# The tokens of valid JSON, less its commas and colons.
_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[\w.+-]+|[{}\[\]]')
_Tokens = Iterator[tuple[int, str]]


def parse(text: str) -> Document:
    """The library judges the syntax. It keeps no lines, so the tree is made from the tokens."""
    try:
        json.loads(text, parse_int=str)
    except json.JSONDecodeError as error:
        raise _fault(error) from None
    except RecursionError:
        pass  # our own limit is lower, and names the line
    lines = enumerate(text.split("\n"), 1)
    tokens = ((number, token) for number, line in lines for token in _TOKEN.findall(line))
    return document(_node(*next(tokens), tokens, 0))


def comments(text: str) -> Comments:
    return Comments()


def dump(plain: Plain, comments: Comments | None = None) -> str:
    """JSON has no comments."""
    return _written(plain, "") + "\n"


def _node(line: int, token: str, rest: _Tokens, depth: int) -> Node:
    check_depth(depth, line)
    if token == "{":
        pairs = [(_word(*key), _node(*next(rest), rest, depth + 1)) for key in _until("}", rest)]
        # As in protobuf's own JSON, null leaves a field unset.
        return mapping(line, ((key, node) for key, node in pairs if not _is_null(node)))
    if token == "[":
        return [_node(*item, rest, depth + 1) for item in _until("]", rest)]
    return _word(line, token)


def _until(closer: str, tokens: _Tokens) -> _Tokens:
    while (item := next(tokens))[1] != closer:
        yield item


def _word(line: int, token: str) -> Word:
    return Word(line, json.loads(token), quoted=True) if token[0] == '"' else Word(line, token)


def _is_null(node: Node) -> bool:
    return isinstance(node, Word) and node.text == "null" and not node.quoted


def _fault(error: json.JSONDecodeError) -> Fault:
    """The cause, judged by the text on either side of where the library stopped."""
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    line, previous_line = error.lineno, before.count("\n") + 1
    marks = Counter(_TOKEN.findall(before))
    if rest.startswith(("/", "#")):
        return Fault(line, "JSON has no comments; YAML and prototxt do")
    if marks["{"] == marks["}"] > 0:
        return Fault(previous_line, 'the outermost "{" is closed here, but the file goes on')
    if "\n" not in rest.rstrip() and "}" not in rest:
        cause = 'the file ends early: it was cut short, or lacks a "}" or "]"'
        return Fault(line if rest.strip() else previous_line, cause)
    if "\\" in before[-1:] + rest[0]:
        return Fault(line, BAD_ESCAPE)
    if rest[0] < " ":
        return Fault(line, "a closing quote is missing, or the string holds a tab")
    if re.match(r".?,\s*[}\]]", before[-1:] + rest):
        return Fault(previous_line, 'JSON allows no "," after the last item; remove it')
    if before[-1:] not in "{[,:":
        return Fault(previous_line, 'a ":", a "," or a closing bracket is missing')
    if rest[0] in "{[]},":
        return Fault(line, f'"{rest[0]}" cannot come here; is a bracket above missing or extra?')
    return Fault(line, 'not valid JSON; names and words need straight double quotes (")')


def _written(value: Any, indent: str) -> str:
    """As `json.dumps` indents, but with a list of numbers or names on one line."""
    inner = indent + "  "
    if isinstance(value, dict) and value:
        items = (f'{inner}"{name}": {_written(item, inner)}' for name, item in value.items())
        return "{\n" + ",\n".join(items) + f"\n{indent}}}"
    if isinstance(value, list) and isinstance(value[0], dict):
        return "[\n" + ",\n".join(inner + _written(item, inner) for item in value) + f"\n{indent}]"
    if isinstance(value, list):
        return f"[{', '.join(_written(item, inner) for item in value)}]"
    text = json.dumps(value, ensure_ascii=False)
    # JSON has no such numbers. Protobuf's own JSON writes "Infinity" and "NaN".
    return f'"{text}"' if isinstance(value, float) and not math.isfinite(value) else text
