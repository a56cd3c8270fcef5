"""make a net larger in the middle of its training"""

import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from .flags import add_settings_flag, add_state_flags, caffe_flag, positive, solver_from


def layer_and_width(text: str) -> tuple[str, int]:
    name, _, width = text.rpartition("=")
    return name, positive(width)


def layer_and_any_width(text: str) -> tuple[str, int | None]:
    return layer_and_width(text) if "=" in text else (text, None)


def add_arguments(parser: ArgumentParser) -> None:
    caffe_flag(parser, "solver", "the run's solver file", required=True, metavar="FILE")
    caffe_flag(parser, "snapshot", "its .solverstate", required=True, type=Path, metavar="FILE")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="a new folder")
    parser.add_argument(
        "--widen",
        action="append",
        default=[],
        type=layer_and_width,
        metavar="LAYER=N",
        help="give a layer N outputs; may be repeated",
    )
    parser.add_argument(
        "--insert",
        action="append",
        default=[],
        type=layer_and_any_width,
        metavar="LAYER[=N]",
        help="add a 1x1 or fully connected layer, with N outputs, after this one; may be repeated",
    )
    parser.add_argument(
        "--reinit", action="store_true", help="refill the changed layers instead of extending them"
    )
    parser.add_argument("--freeze", action="store_true", help="train only the changed layers")
    add_settings_flag(parser)
    add_state_flags(parser)


def run(args: Namespace) -> None:
    from ..leap_out.leap import Leap, leap_out

    leap = Leap(dict(args.widen), dict(args.insert), args.reinit, args.freeze)
    state = leap_out(solver_from(args), args.snapshot, leap, args.out)
    solver = args.out / "solver.prototxt"
    # A backslash would be put in quotes that Windows's cmd does not know.
    command = ["train", "-solver", solver.as_posix(), "-snapshot", Path(state).as_posix()]
    flags = ["-level", str(args.level)] if args.level else []
    print(f"To carry on: caffe-compat {shlex.join(command + flags)}")
