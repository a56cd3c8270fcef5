"""Python text: names and literals that are safe whatever they stand for, and tidy lines."""

import builtins
import keyword
import math
import re
import textwrap
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

WIDTH, INDENT = 100, "    "
LONG = 50  # more than any name, and too much for one side of a statement

_PIECE = re.compile(r'"(?:\\.|[^"\\])*"|.')


class Code(str):
    """Source text, which `literal` leaves as it is."""


class Names:
    """Identifiers for one scope, each given out once."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._taken = {*reserved, *keyword.kwlist, *dir(builtins), "l"}
        self._repeats: dict[str, int] = {}

    def new(self, wish: str, kind: str) -> Code:
        """A name like `wish`, helped out by `kind` if that does not begin with a letter."""
        words = re.findall("[a-z0-9]+", str(wish)[:40].lower())
        stem = name = "_".join(words if words and words[0][0].isalpha() else [kind.lower(), *words])
        if name in self._taken and stem not in self._repeats:
            name += "_"
        self._repeats.setdefault(stem, 1)
        while name in self._taken:
            self._repeats[stem] += 1
            name = f"{stem}_{self._repeats[stem]}"
        self._taken.add(name)
        return Code(name)


def escaped(text: str) -> str:
    """For use between double quotes, single or triple."""
    return "".join(
        "\\" + c if c in '\\"' else c if c.isprintable() else ascii(c)[1:-1] for c in str(text)
    )


def shortest(number: float) -> float:
    """0.1 for the 0.10000000149 that a float32 field holds."""
    return float(str(np.float32(number)))


def literal(value: object) -> str:
    match value:
        case Code():
            return value
        case str():
            return f'"{escaped(value)}"'
        case float() if math.isfinite(value):
            return repr(shortest(value))
        case float():
            return f'float("{value}")'
        case tuple():
            return f"({', '.join(map(literal, value))}{',' * (len(value) == 1)})"
        case list():
            return f"[{', '.join(map(literal, value))}]"
        case dict():
            return "{" + ", ".join(f"{literal(k)}: {literal(v)}" for k, v in value.items()) + "}"
    return repr(value)


def call(function: str, *arguments: object, **named: object) -> Code:
    """A call, without the named arguments that are None."""
    given = (f"{name}={literal(value)}" for name, value in named.items() if value is not None)
    return Code(f"{function}({', '.join([*map(literal, arguments), *given])})")


def unless(default: object, value: object) -> object:
    """The value, or None if it is the default and `call` can leave it out."""
    return None if (shortest(value) if isinstance(value, float) else value) == default else value


def weighted_sum(terms: Iterable[tuple[float, str]]) -> Code:
    """Of factors and names. A name that is empty stands for 1."""
    parts = []
    for factor, name in terms:
        factors = [name] if abs(factor) == 1 and name else [literal(abs(factor)), name]
        parts.append("-" * (factor < 0) + " * ".join(filter(None, factors)))
    text = " + ".join(parts).replace("+ -", "- ")
    return Code(text) if len(text) < LONG else call("sum", list(map(Code, parts)))


def function(signature: str, body: Iterable[str], about: str = "", depth: int = 0) -> str:
    """A definition. The statements of `body` are wrapped; `about` must be escaped already."""
    lines = list(wrapped(f"def {signature}:", depth))
    lines += [docstring(about, depth + 1)] if about else []
    return "\n".join(lines + [line for statement in body for line in wrapped(statement, depth + 1)])


def docstring(text: str, depth: int = 0) -> str:
    margin = INDENT * depth
    wrapper = textwrap.TextWrapper(WIDTH - 6 - len(margin), break_long_words=False)
    lines = "\n".join(map(wrapper.fill, text.split("\n")))
    return textwrap.indent(f'"""{lines}\n"""' if "\n" in lines else f'"""{lines}"""', margin)


def wrapped(statement: str, depth: int) -> Iterator[str]:
    """A long statement broken inside its widest brackets."""
    margin, groups = INDENT * depth, list(_bracketed(statement))
    if len(margin + statement) <= WIDTH or not groups:
        yield (margin + statement).rstrip()
        return
    if (sides := re.match(r"(return |[\w, ]+ = )(.*)", statement)) and _is_tuple(sides[2]):
        statement = f"{sides[1]}({sides[2]})"
        groups = list(_bracketed(statement))
    is_def = statement.startswith("def ")
    cuts = groups[0] if is_def else max(groups, key=lambda cuts: cuts[-1] - cuts[0])
    head, inside, tail = (
        statement[: cuts[0] + 1],
        statement[cuts[0] + 1 : cuts[-1]],
        statement[cuts[-1] :],
    )
    is_call = re.search(r"\w\($", head)
    yield margin + head
    if is_call and len(margin + INDENT + inside) <= WIDTH:
        yield margin + INDENT + inside
    else:
        for start, end in pairwise(cuts):
            if item := statement[start + 1 : end].strip():
                yield from wrapped(item + "," * bool(is_call or len(cuts) > 2), depth + 1)
    yield margin + tail


def _is_tuple(expression: str) -> bool:
    return len(next(_bracketed(f"({expression})"))) > 2


def _bracketed(statement: str) -> Iterator[list[int]]:
    """For each outermost pair of brackets, the places of those and of its own commas."""
    depth, cuts = 0, []
    for piece in _PIECE.finditer(statement):
        depth += piece[0] in "([{"
        if depth == 1 and piece[0] in "([{,}])":
            cuts.append(piece.start())
        depth -= piece[0] in ")]}"
        if cuts and not depth:
            yield cuts
            cuts = []
