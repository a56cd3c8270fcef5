"""What a written word means, given the type of its field."""

import re
from typing import Any

from ...errors import excerpt
from ..homes import fork_of
from ..origin import suggestion
from ..schema import CAFFE_LAYER_TYPES
from .syntax.prototxt import stranger
from .syntax.strings import CURLY_QUOTES, PATH_FIELDS
from .syntax.tree import Fault, Word

NULLS = ("", "~", "null", "Null", "NULL")

_TRUTH = dict.fromkeys(("true", "True", "t", 1), True)
_TRUTH |= dict.fromkeys(("false", "False", "f", 0), False)
_YAML_TRUTH = _TRUTH | {"yes": True, "on": True, "no": False, "off": False}
_UNDECODED = re.compile("[\ud800-\udfff]")
_INTEGER = re.compile(r"[-+]?(?:(0[xX][0-9a-fA-F]{1,30})|(0[0-7]{1,30})|0|[1-9][0-9]{0,30})")
_FLOAT = re.compile(
    r"([-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]+)?)f?|[-+]?\.?(?:inf|infinity|nan)",
    re.IGNORECASE | re.ASCII,
)


def value_of(word: Word, field: Any, strict: bool) -> Any:
    """Raises Fault. `strict` means a prototxt, where only strings have quotes."""
    try:
        if not word.text and not word.quoted:
            raise ValueError("has no value")
        if field.type == field.TYPE_STRING:
            return _string(word, field, strict)
        value = _unquoted(word.text, field, strict)
        if word.quoted and strict:
            raise ValueError(f"takes no quotes; write {field.name}: {excerpt(word.text)}")
        return value
    except ValueError as error:
        odd = "" if word.quoted else stranger([word.text])
        raise Fault(word.line, odd or f"{field.name} {error}", bool(fork_of(word.text))) from None


def _string(word: Word, field: Any, strict: bool) -> str:
    text = word.text
    if _UNDECODED.search(text):
        raise Fault(word.line, "this string is not UTF-8; save the file as UTF-8")
    if word.quoted:
        return text
    if strict:
        if field.full_name == "caffe.LayerParameter.type":  # perhaps the old form's enum
            spelt = (kind for kind in CAFFE_LAYER_TYPES if kind.upper() == text.replace("_", ""))
            text = next(spelt, text)
        raise ValueError(f'needs quotes; write {field.name}: "{excerpt(text)}"')
    if text in NULLS and field.name in PATH_FIELDS:
        raise ValueError("has no value; remove the line, or give a path")
    if text.startswith(CURLY_QUOTES):
        raise ValueError("is in curly quotes")
    return text


def _unquoted(text: str, field: Any, strict: bool) -> Any:
    if not strict:
        text = text.partition("#")[0].strip()  # YAML sees a comment only after a space
    if field.enum_type:
        return _enum(text, field.enum_type)
    if field.type == field.TYPE_BOOL:
        key = _name_or_number(text if strict else text.lower())
        if (truth := (_TRUTH if strict else _YAML_TRUTH).get(key)) is None:
            raise ValueError(f"takes true or false, not {excerpt(text)}")
        return truth
    digits = text if strict else re.sub(r"(?<=\d)_(?=\d)", "", text)
    if field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE):
        return _float(digits)
    return _in_range(_integer(digits, strict), field)


def _name_or_number(text: str) -> str | int:
    return _integer(text, strict=True) if _INTEGER.fullmatch(text) else text


def _enum(text: str, enum: Any) -> int:
    key, names = _name_or_number(text), enum.values_by_name.keys()
    for value in enum.values:
        if key in (value.name, value.number):
            return int(value.number)
    if enum.full_name == "caffe.V1LayerParameter.LayerType" and text in CAFFE_LAYER_TYPES:
        raise ValueError(f"{text} is of the new form; write `layer` in place of `layers`")
    listed = f"; it takes {', '.join(names)}" if len(names) < 8 else ""
    hint = fork_of(text) or suggestion(text, names) or listed
    raise ValueError(f"has no value {excerpt(text)} in BVLC Caffe{hint}")


def _float(text: str) -> float:
    if not (number := _FLOAT.fullmatch(text)):
        raise ValueError(f"takes a number, such as 0.01 or 1e-4, not {excerpt(text)}")
    return float(number[1] or text.replace(".", ""))


def _integer(text: str, strict: bool) -> int:
    if number := _INTEGER.fullmatch(text):
        if number[2] and not strict:  # eight to YAML 1.1, ten to YAML 1.2
            raise ValueError(f"has a leading zero in {text}, which may mean octal; remove it")
        return int(text, 16 if number[1] else 8 if number[2] else 10)
    cause = f"takes a whole number, not {excerpt(text)}"
    if _FLOAT.fullmatch(text) and (value := _float(text)).is_integer() and abs(value) < 2**53:
        if not strict:
            return int(value)
        cause += f"; write {int(value)}"
    raise ValueError(cause)


def _in_range(value: int, field: Any) -> int:
    bits = 64 if field.type in (field.TYPE_INT64, field.TYPE_UINT64) else 32
    low = 0 if field.type in (field.TYPE_UINT32, field.TYPE_UINT64) else -(2 ** (bits - 1))
    if not low <= value < low + 2**bits:
        raise ValueError(f"takes a number from {low} to {low + 2**bits - 1}, not {value}")
    return value
