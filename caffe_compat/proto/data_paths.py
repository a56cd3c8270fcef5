"""The fields by which a net's layers name the files that they read."""

from collections.abc import Iterator

from .schema import Message, repeats

_FIELDS = ("source", "mean_file", "meanfile")


def data_paths(net: Message) -> Iterator[tuple[Message, str]]:
    """Each block of options with the name of such a field that it sets."""
    for layer in net.layer:
        for block, options in layer.ListFields():
            if block.message_type and not repeats(block) and not block.is_extension:
                yield from ((options, f.name) for f, _ in options.ListFields() if f.name in _FIELDS)
