"""A message in protobuf's text format, each part in one of the ways that C++ reads."""

import math
import random

from caffe_compat.proto.schema import repeats
from caffe_compat.proto.text.syntax.strings import PATH_FIELDS, quote


class Speller:
    def __init__(self, seed):
        self.rng = random.Random(seed)

    def any(self, *choices):
        return self.rng.choice(choices)

    def gap(self):
        return self.any("", "", " ", "\t", "\n", "\f", '#}"\n')

    def message(self, message):
        parts = []
        for field, value in message.ListFields():
            values = [self.value(field, each) for each in (value if repeats(field) else [value])]
            if repeats(field) and self.any(True, False):
                values = [f"[{f'{self.gap()},'.join(values)}{self.gap()}]"]
            colon = self.any(":", "") if field.message_type else ":"
            for text in values:
                end = self.any(" ", "\n", ",", ";", "#\n", "" if text[-1] in "\"'}>]" else " ")
                parts += [field.name, colon, text, end]
        return "".join(part + self.gap() for part in parts)

    def value(self, field, value):
        if field.message_type:
            return self.any("{%s}", "<%s>") % self.message(value)
        if field.enum_type:
            return self.any(field.enum_type.values_by_number[value].name, self.integer(value))
        if isinstance(value, bool):
            return self.any(str(value), str(value).lower(), "ft"[value], self.integer(int(value)))
        if isinstance(value, str):
            # In a path, a letter escaped by number is taken for a folder of Windows.
            return quote(value) if field.name in PATH_FIELDS else self.string(value)
        sign = f"-{self.gap()}" * (math.copysign(1, value) < 0)
        return sign + (self.integer if isinstance(value, int) else self.real)(abs(value))

    def integer(self, value):
        return self.any(f"{value}", f"0{value:o}", f"0x{value:x}", f"0X{value:X}")

    def real(self, value):
        if not math.isfinite(value):
            word = "nan" if math.isnan(value) else self.any("inf", "infinity")
            return self.any(word, word.upper(), word.title())
        whole = [f"{value:.0f}", f"{value:.0f}."] if value.is_integer() else []
        digits = self.any(repr(value), repr(value).removeprefix("0"), f"{value:.16E}", *whole)
        return digits + self.any("", "f", "F")

    def string(self, text):
        mark = self.any('"', "'")
        return mark + "".join(self.character(char, mark) for char in text) + mark

    def character(self, char, mark):
        seam = self.any("", "", f"{mark}{self.gap()}{mark}")
        units = char.encode("utf-16-be").hex(" ", 2).split()
        return self.any(
            quote(char)[1:-1].replace("'", "\\'"),
            "".join(f"\\{byte:03o}{seam}" for byte in char.encode()),
            "".join(f"\\x{byte:02x}" for byte in char.encode()),
            "".join(f"\\u{unit}" for unit in units),
            f"\\U{ord(char):08X}",
        )
