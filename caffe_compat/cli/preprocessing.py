"""The flags that replace parts of a net's record of its preprocessing."""

from argparse import ArgumentParser, Namespace
from typing import Any

from .flags import positive


def add_preprocessing_flags(parser: ArgumentParser, classifies: bool = True) -> None:
    add = parser.add_argument_group("in place of what the net records").add_argument
    if classifies:
        add("--labels", metavar="FILE", help="the classes' names, one to a line")
        add("--resize", type=positive, metavar="N", help="resize to N x N, then crop the centre")
    help = "a .binaryproto or .npy, or values in the net's order of channels, to subtract"
    add("--mean", metavar="FILE|B,G,R", help=help)
    add("--scale", metavar="X|B,G,R", help="to multiply by after that; pixels are 0 to 255")
    for order in "RGB", "BGR":
        help = f"the net and its mean are {order}"
        add(f"--{order.lower()}", dest="channels", action="store_const", const=order, help=help)


def preprocessing_from(args: Namespace) -> dict[str, Any]:
    """The fields of Overrides that were given."""
    given = vars(args).items()
    names = "labels", "resize", "mean", "scale", "channels"
    return {name: value for name, value in given if name in names and value is not None}
