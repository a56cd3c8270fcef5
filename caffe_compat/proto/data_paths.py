"""The fields by which a net's layers name the files that they read."""

from collections.abc import Iterator
from contextlib import suppress

from google.protobuf.message import Message

from .origin import Origin
from .schema import NetParameter, repeats

_FIELDS = ("source", "mean_file", "meanfile")


def data_paths(net: NetParameter) -> Iterator[tuple[Message, str]]:
    """Each block of options with the name of such a field that it sets."""
    for layer in net.layer:
        for block, options in layer.ListFields():
            if block.message_type and not repeats(block) and not block.is_extension:
                yield from ((options, f.name) for f, _ in options.ListFields() if f.name in _FIELDS)


def locate_data_paths(net: NetParameter, origin: Origin) -> None:
    """Name from the working directory the data that was found beside the net's file."""
    for options, field in data_paths(net):
        if place := origin.locate(getattr(options, field)):
            with suppress(ValueError):  # a field cannot hold a folder's name that is not UTF-8
                setattr(options, field, place.as_posix())
