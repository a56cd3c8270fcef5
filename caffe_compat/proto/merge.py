"""Merging each fork's fields into Caffe's schema, before any message class is made.

Messages, enums and fields of one name become one. Forks clash on numbers, so each addition is
numbered by its name: the same in every release, and a number that any Caffe passes over.
"""

import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.unknown_fields import UnknownFieldSet

FOLDER = Path(__file__).parent.with_name("forks")

_HOME, _IDLE, _ANYWHERE, _KEPT, _TYPE, _ALL_KEPT = range(50001, 50007)  # as in marks.proto
_LIST_OF = 50020
_OLD_TYPES = "caffe.V1LayerParameter.LayerType"


@dataclass
class Additions:
    """Fields and enum values go by their full names, such as caffe.LayerParameter.bn_param."""

    homes: dict[str, str] = field(default_factory=dict)  # each fork's repository
    owners: dict[str, set[str]] = field(default_factory=dict)  # the forks that have a name
    accepted: set[str] = field(default_factory=set)  # the names that nothing need honour
    lists: dict[str, str] = field(default_factory=dict)  # the field that takes another's list
    old_types: dict[str, str] = field(default_factory=dict)


def compiled(path: Path) -> Any:
    return FileDescriptorSet.FromString(path.read_bytes()).file[0]


def merge_forks(schema: Any) -> Additions:
    """Add to a FileDescriptorProto, in place."""
    merger = _Merger()
    for path in sorted(FOLDER.glob("*/fork.desc")):
        merger.add(schema, compiled(path))
    return merger.added


class _Merger:
    def __init__(self) -> None:
        self.added = Additions()
        self._fork = ""

    def add(self, schema: Any, fork: Any) -> None:
        self._fork = fork.package.removeprefix("caffe.")
        self.added.homes[self._fork] = _marks(fork)[_HOME].decode()
        self._enums(schema.enum_type, fork.enum_type, "caffe")
        self._messages(schema.message_type, fork.message_type, "caffe")
        # What a `layer` can have, so can the old `layers`.
        for layer in (x for x in fork.message_type if x.name == "LayerParameter"):
            old = _named(schema.message_type, "V1LayerParameter")
            for each in layer.field:
                if all(known.name != each.name for known in old.field):
                    self._field(old, each, "caffe.V1LayerParameter", kept=False)

    def _messages(self, ours: Any, theirs: Any, scope: str) -> None:
        for message in theirs:
            target, name = _named(ours, message.name), f"{scope}.{message.name}"
            self._enums(target.enum_type, message.enum_type, name)
            self._messages(target.nested_type, message.nested_type, name)
            for each in message.field:
                kept = _marks(each).get(_KEPT) or _marks(message).get(_ALL_KEPT)
                self._field(target, each, name, bool(kept))

    def _field(self, message: Any, new: Any, scope: str, kept: bool) -> None:
        known, name, marks = _named(message.field, new.name), f"{scope}.{new.name}", _marks(new)
        type_name = new.type_name.replace(f".caffe.{self._fork}.", ".caffe.")
        is_new = not known.number
        if is_new:
            known.number, known.type, known.label = _number(new.name), new.type, new.label
            if type_name:
                known.type_name = type_name
        defaults = {known.default_value, new.default_value} - {""}
        form = known.type, known.label, known.type_name
        if form != (new.type, new.label, type_name) or len(defaults) > 1:
            raise TypeError(f"fork {self._fork} gives {name} another type or default than it has")
        if is_new or name in self.added.owners:
            self.added.owners.setdefault(name, set()).add(self._fork)
            if defaults:
                known.default_value = defaults.pop()
            if single := marks.get(_LIST_OF):
                self.added.lists[f"{scope}.{single.decode()}"] = new.name
            if kept:
                known.number = new.number
            if marks.get(_IDLE) or marks.get(_ANYWHERE):
                self.added.accepted.add(name)

    def _enums(self, ours: Any, theirs: Any, scope: str) -> None:
        for enum in theirs:
            target, enum_name = _named(ours, enum.name), f"{scope}.{enum.name}"
            is_new = not target.value
            for value in enum.value:
                known, name = _named(target.value, value.name), f"{enum_name}.{value.name}"
                if known.HasField("number") and name not in self.added.owners:
                    continue
                if not known.HasField("number"):
                    known.number = value.number if is_new else _number(value.name)
                self.added.owners.setdefault(name, set()).add(self._fork)
                if is_new or enum.name == "Engine":
                    self.added.accepted.add(name)
                if enum_name == _OLD_TYPES:
                    stated = _marks(value).get(_TYPE, b"").decode()
                    self.added.old_types[value.name] = stated or value.name.title().replace("_", "")


def _named(descriptors: Any, name: str) -> Any:
    """The one of this name, which is added if there is none."""
    return next((x for x in descriptors if x.name == name), None) or descriptors.add(name=name)


def _number(name: str) -> int:
    return 200_000_000 + zlib.crc32(name.encode()) % 300_000_000


def _marks(descriptor: Any) -> dict[int, Any]:
    if not descriptor.HasField("options"):
        return {}
    marks: Any = UnknownFieldSet(descriptor.options)
    return {mark.field_number: mark.data for mark in marks}
