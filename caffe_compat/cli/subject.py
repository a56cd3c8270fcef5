"""What `summary` and `draw` share: the flags that choose a net, and their warnings."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import Diagnostic
from .flags import add_state_flags, caffe_flag
from .input_shapes import add_input_shape_flag

if TYPE_CHECKING:
    from ..views.subject import Subject


def add_subject_flags(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a net or a solver")
    help = "default: TRAIN; of a solver, TEST is its first test net"
    caffe_flag(parser, "phase", help, type=str.upper, choices=["TRAIN", "TEST"])
    add_state_flags(parser)
    parser.set_defaults(level=None)  # so that a level in the file holds
    add_input_shape_flag(parser)
    add_run_python_flag(parser)


def add_run_python_flag(parser: ArgumentParser) -> None:
    help = "import and run the net's Python layers, to learn their shapes; only if you trust them"
    parser.add_argument("--run-python", action="store_true", help=help)


def subject_from(args: Namespace) -> "Subject":
    from ..views.subject import read_subject

    return read_subject(args.file, args.phase, args.level, args.stage, args.run_python)


def warn(messages: Iterable[Diagnostic]) -> None:
    for message in messages:
        print(f"warning: {message.shown()}", file=sys.stderr)
