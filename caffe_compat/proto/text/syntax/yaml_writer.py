"""Writing YAML. The library has no comments, so blocks that hold any are laid out here."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from .comments import Comments, comment_lines
from .strings import CURLY_QUOTES
from .tree import EnumName, Plain, listed


def dump(plain: Plain, comments: Comments | None = None) -> str:
    comments = comments or Comments()
    lines = [*comment_lines(comments.above), *_block(plain, comments, is_top=True)]
    text = "\n".join(lines if plain else ["{}", *lines]) + "\n"
    # YAML is UTF-8 throughout, so a comment's bytes of another encoding are spelt out.
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _block(plain: Plain, comments: Comments, is_top: bool = False) -> Iterator[str]:
    for name, value in plain.items():
        items = listed(value)
        own = [comments.of(name, index) for index in range(len(items))]
        if isinstance(value, dict) and own[0]:
            yield from comment_lines(own[0].above)
            yield own[0].ending(f"{name}:" if value else f"{name}: {{}}")
            yield from _indented(list(_block(value, own[0])))
        elif isinstance(value, list) and _needs_rows(items, own, is_top):
            yield f"{name}:"
            for index, item in enumerate(items):
                if index and is_top and isinstance(item, dict) and not own[index].above:
                    yield ""  # between layers
                yield from _row(item, own[index])
        else:
            first, *rest = _dumped({name: value})
            yield from [*comment_lines(own[0].above), own[-1].ending(first), *rest]
    yield from comment_lines(comments.last)


def _needs_rows(items: list[Any], own: list[Comments], is_top: bool) -> bool:
    """A list in brackets has room for comments only above it and at its end."""
    if isinstance(items[0], dict):
        return is_top or any(own)
    return any(x.above for x in own[1:]) or any(x.beside for x in own[:-1])


def _row(item: Any, own: Comments) -> Iterator[str]:
    yield from comment_lines(own.above)
    if not isinstance(item, dict):
        yield own.ending(f"- {_dumped([item])[0][1:-1]}")
        return
    lines = list(_block(item, own)) if own or not item else _dumped(item)
    if item and lines[0][:1].isalpha() and not own.beside:
        yield f"- {lines.pop(0)}"
    else:
        yield own.ending("-" if item else "- {}")
    yield from _indented(lines)


def _indented(lines: list[str]) -> list[str]:
    return [line and f"  {line}" for line in lines]


def _dumped(value: Any) -> list[str]:
    text = yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)
    return text.removesuffix("\n").split("\n")


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def string(self, text: str) -> Any:
        # YAML 1.2 reads more as numbers than PyYAML would put in quotes.
        numeric = re.fullmatch(r"[-+]?[\d.][\deEo.+-]*", text)
        needs_quotes = numeric or not text.isprintable() or text.startswith(CURLY_QUOTES)
        return self.represent_scalar(
            "tag:yaml.org,2002:str", str(text), '"' if needs_quotes else None
        )

    def items(self, items: list[Any]) -> Any:
        return self.represent_sequence(
            "tag:yaml.org,2002:seq", items, not isinstance(items[0], dict)
        )


_Dumper.add_representer(str, _Dumper.string)
_Dumper.add_representer(EnumName, _Dumper.string)
_Dumper.add_representer(list, _Dumper.items)
