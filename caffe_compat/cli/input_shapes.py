"""The `--input-shape` flag of the commands that look at a net without its data."""

import re
from argparse import ArgumentParser, ArgumentTypeError


def add_input_shape_flag(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--input-shape",
        action="append",
        default=[],
        type=_named_shape,
        metavar="[TOP=]N,C,H,W",
        help="the shape of an input, the first unless named; C,H,W keeps the batch size",
    )


def _named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, shape = text.rpartition("=")
    sizes = [size.strip() for size in re.split("[,x]", shape)]
    if not all(re.fullmatch("[1-9][0-9]{0,9}", size) for size in sizes):
        raise ArgumentTypeError(f"{shape} is not a shape, such as 1,3,224,224")
    return name, tuple(map(int, sizes))
