"""A message as plain values, in the order and with the digits that a person would write."""

import math
import struct
from typing import Any

from google.protobuf.message import Message

from ..schema import repeats
from .syntax.tree import EnumName, Plain

# The order in which fields are written. All others go at the "*", in the schema's order.
_ORDER = """
    name type bottom top net train_net test_net phase include exclude source num_output
    bias_term pool kernel_size kernel_h kernel_w stride stride_h stride_w pad pad_h pad_w *
    weight_filler bias_filler blobs layers layer net_param train_net_param test_net_param
""".split()  # noqa: SIM905
_RANKS = {name: rank for rank, name in enumerate(_ORDER)}
_FLOAT = struct.Struct("<f")
_FLOAT_MAX = (2 - 2**-23) * 2**127


def to_plain(message: Message) -> Plain:
    """The fields that are set, and no others."""
    fields = sorted(message.ListFields(), key=lambda each: _RANKS.get(each[0].name, _RANKS["*"]))
    return {
        field.name: [_plain(field, v) for v in value] if repeats(field) else _plain(field, value)
        for field, value in fields
    }


def _plain(field: Any, value: Any) -> Any:
    if field.message_type:
        return to_plain(value)
    if field.enum_type:
        return EnumName(field.enum_type.values_by_number[value].name)
    if isinstance(value, bytes):  # a caffemodel's name in another encoding
        return value.decode(errors="backslashreplace")
    if isinstance(value, float) and math.isfinite(value):
        number = _shortest(value) if field.type == field.TYPE_FLOAT else value
        whole = number.is_integer() and abs(number) < 1e9 and str(number) != "-0.0"
        return int(number) if whole else number
    return value


def _shortest(value: float) -> float:
    """The number of fewest digits that reads back as this float32."""
    for digits in range(1, 10):
        short = float(f"{value:.{digits}g}")
        # Caffe reads anything past the largest float32 as infinity, without rounding.
        if abs(short) <= _FLOAT_MAX and _FLOAT.pack(short) == _FLOAT.pack(value):
            return short
    return value
