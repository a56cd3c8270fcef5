"""Protobuf's text format, as Caffe's C++ reads it."""

import re
from collections.abc import Iterator

from ....errors import excerpt
from .braces import surplus_brace
from .comments import Comments, attach, comment_lines
from .strings import BAD_ESCAPE, CURLY_QUOTES, PATH_FIELDS, quote, unquote
from .tree import Block, Document, EnumName, Fault, Field, Plain, Word, check_depth, listed

_STRING = re.compile(r""""[^"\\]*(?:\\.[^"\\]*)*"|'[^'\\]*(?:\\.[^'\\]*)*'""")
_SPACE = r"\s\u200b\ufeff"  # with zero-width spaces, and the BOM where two files were joined
# A comment, a string, a string left open, a word, or a mark.
_TOKEN = re.compile(rf"""\#.*|{_STRING.pattern}|["'].*|[^{_SPACE}{{}}<>\[\]:,;=#"']+|[^{_SPACE}]""")
_CLOSERS = {"{": "}", "<": ">"}
_MARKS = frozenset("{}<>[]:,;=")
_QUOTES = ('"', "'")

# When a line does not parse, these explain it better than the token at which parsing stopped.
_STRANGERS = {
    "|".join(CURLY_QUOTES): 'these are curly quotes; type straight ones (")',
    "[\uff01-\uff5e]": "this line has full-width punctuation; type it in ASCII",
    r"[\u2010-\u2015\u2212][\d.]": "this is a typographic dash; type a plain minus (-)",
    r"//|/\*|^%": "a comment starts with #",
    "^=$": 'write ":" in place of "="',
    r"^\(\d+$": "a list goes in square brackets, as [1, 2]",
    r"^\$": "this placeholder was never filled in",
}


def parse(text: str) -> Document:
    return _Parser(text).document()


def comments(text: str) -> Comments:
    lines = text.split("\n")
    ends = (
        (number, _TOKEN.findall(line)[-1]) for number, line in enumerate(lines, 1) if "#" in line
    )
    found = {number: token for number, token in ends if token[0] == "#"}
    return attach(parse(text).root, lines, found, _span)


def _span(field: Field, value: Word | Block) -> tuple[int, int]:
    return value.line, value.end if isinstance(value, Block) else value.line


def dump(plain: Plain, comments: Comments | None = None) -> str:
    comments = comments or Comments()
    return "\n".join([*comment_lines(comments.above), *_lines(plain, comments, "")]) + "\n"


def _lines(plain: Plain, comments: Comments, indent: str) -> Iterator[str]:
    for name, values in plain.items():
        for index, value in enumerate(listed(values)):
            own = comments.of(name, index)
            yield from comment_lines(own.above, indent)
            if isinstance(value, dict):
                yield own.ending(f"{indent}{name} {{")
                yield from _lines(value, own, indent + "  ")
                yield f"{indent}}}"
            elif isinstance(value, str) and "\n" in value[:-1]:  # adjacent strings are one
                yield own.ending(f"{indent}{name}:")
                yield from (f"{indent}  {quote(line)}" for line in value.splitlines(keepends=True))
            else:
                yield own.ending(f"{indent}{name}: {_word(value)}")
    yield from comment_lines(comments.last, indent)


def _word(value: object) -> str:
    if isinstance(value, str):
        return value if isinstance(value, EnumName) else quote(value)
    return str(value).lower()


def windows_paths(text: str) -> dict[str, str]:
    """Each string's value, with what the string says if its backslashes separate folders."""
    tokens = (token for line in text.split("\n") if "\\" in line for token in _TOKEN.findall(line))
    bodies = (token[1:-1] for token in tokens if token.startswith(_QUOTES))
    return {unquote([body], is_path=True): re.sub(r"\\\\?", "/", body) for body in bodies}


def stranger(tokens: list[str]) -> str:
    """The cause, if an unquoted token comes from another language or a word processor."""
    signs = _STRANGERS.items()
    return next((cause for sign, cause in signs if any(re.search(sign, t) for t in tokens)), "")


class _Parser:
    """`token` is the next one, on `line`. At the end of the file it is empty."""

    def __init__(self, text: str) -> None:
        self.text, self.unclosed = text, False
        self.tokens = (
            (token, number)
            for number, line in enumerate(text.split("\n"), 1)
            for token in _TOKEN.findall(line)
            if token[0] != "#"
        )
        self.token, self.line = "", 1
        self.take()

    def document(self) -> Document:
        root = Block(1, self.fields(0))
        if self.token:
            raise surplus_brace(root, self.line, self.text)
        return Document(root, strict=True, unclosed=self.unclosed)

    def take(self) -> str:
        taken = self.token
        self.token, self.line = next(self.tokens, ("", self.line))
        return taken

    def accept(self, *marks: str) -> bool:
        return self.token in marks and bool(self.take())

    def fields(self, depth: int) -> list[Field]:
        check_depth(depth, self.line)
        fields: list[Field] = []
        while self.token not in ("", "}", ">"):
            if not self.token.isidentifier():
                raise self.fault(self.line, self.not_a_name(fields))
            field = Field(self.line, self.take(), [])
            colon = self.accept(":")
            if not colon and self.token not in ("{", "<", "["):
                raise self.fault(field.line, self.no_colon(field))
            self.values(field, depth)
            self.accept(",", ";")
            fields.append(field)
        return fields

    def values(self, field: Field, depth: int) -> None:
        if not self.accept("["):
            field.values.append(self.value(field, field.line, depth))
            return
        while not self.accept("]"):
            if field.values and not self.accept(","):
                cause = f'the list of {excerpt(field.name)} lacks a "," or its "]"'
                raise self.fault(field.values[-1].line, cause)
            field.values.append(self.value(field, self.line, depth))

    def value(self, field: Field, line: int, depth: int) -> Word | Block:
        if self.token in _CLOSERS:
            return self.block(field, line, depth)
        if self.token.startswith(_QUOTES):
            return Word(line, self.string(field), quoted=True)
        sign, word = "-" * self.accept("-"), self.take()
        if not word or word in _MARKS or self.token in (":", "{"):  # the next field's name
            raise self.fault(line, f'{excerpt(field.name)} needs a value or "{{" after its ":"')
        return Word(line, sign + word)

    def block(self, field: Field, line: int, depth: int) -> Block:
        closer = _CLOSERS[self.take()]
        block = Block(line, self.fields(depth + 1))
        if not self.token:
            self.unclosed = True
        elif self.token == closer:
            block.end = self.line
            self.take()
        else:
            raise self.fault(self.line, f'expected "{closer}" to close {excerpt(field.name)}')
        return block

    def string(self, field: Field) -> str:
        """Strings that follow each other are one."""
        bodies = []
        while self.token.startswith(_QUOTES):
            line, token = self.line, self.take().rstrip()
            # In "images\", the quote was meant to close the string.
            if not _STRING.fullmatch(token) and not token.endswith("\\" + token[0]):
                raise self.fault(line, "a closing quote is missing")
            bodies.append(token[1:-1])
        try:
            return unquote(bodies, field.name in PATH_FIELDS)
        except ValueError:
            raise Fault(line, BAD_ESCAPE) from None

    def not_a_name(self, before: list[Field]) -> str:
        cause = f"expected a field's name, but found {excerpt(self.token)}"
        if self.token == "{" and not before:
            return f"{cause}; remove it, or if the file is JSON, name it .json"
        if self.token[0].isdigit() and before:
            return f"{cause}; write a number as 10000 or 0.5, and several as [1, 2]"
        if self.token.startswith(_QUOTES) and before:
            return f'{cause}; write several values as ["a", "b"]'
        if self.text.split("\n")[self.line - 1].startswith("<<<<<<<"):
            return "a merge left a conflict here; keep one side, and remove the markers"
        return cause

    def no_colon(self, field: Field) -> str:
        name = excerpt(field.name)
        if self.line > field.line or (self.take() and self.token == ":"):
            return f'"{{" is missing after {name}, or "#" before it'
        return f'":" is missing after {name}, or "#" before it'

    def fault(self, line: int, cause: str) -> Fault:
        tokens = _TOKEN.findall(self.text.split("\n")[line - 1])
        words = [token for token in tokens if token[0] not in "\"'#"]
        if tokens[-1].startswith(_QUOTES) and not _STRING.fullmatch(tokens[-1]):
            missing = "a quote is missing: a string opens and closes on one line"
            cause = BAD_ESCAPE if "\\" + tokens[-1][0] in tokens[-1] else missing
        if not self.token and not self.text.endswith("\n"):
            cause += "; or was the file cut short?"
        return Fault(line, stranger(words) or cause)
