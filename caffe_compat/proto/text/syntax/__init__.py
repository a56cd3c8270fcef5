"""The three ways to write a message as text. None of these modules knows the schema.

Each form has `parse`, from text to a tree of fields with their lines, `comments`, which finds
those of a text, and `dump`, from plain values and comments to text. Protobuf's own readers keep no
lines, and stop at the first fault.
"""

from importlib import import_module
from pathlib import Path
from types import ModuleType

from ....files import StrPath

_FORMS = {".json": "json", ".yaml": "yaml", ".yml": "yaml"}


def form_of(path: StrPath) -> ModuleType:
    """The module for a file's extension. Caffe's files go by many, so prototxt is the default."""
    return import_module(f".{_FORMS.get(Path(path).suffix.lower(), 'prototxt')}", __package__)
