"""draw a net as SVG, PNG, PDF, DOT or Mermaid"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..files import Output
from .subject import add_subject_flags, subject_from, warn


def add_arguments(parser: ArgumentParser) -> None:
    add_subject_flags(parser)
    parser.add_argument("out", type=Path, metavar="OUT", help=".svg, .png, .pdf, .dot or .mmd")
    help = "top to bottom (the default), or left to right"
    parser.add_argument("--rankdir", type=str.upper, choices=["TB", "LR"], default="TB", help=help)


def run(args: Namespace) -> None:
    from ..views.draw.render import FORMATS
    from ..views.output import output_format

    format, output = output_format(args.out, FORMATS), Output(args.out, args.file)

    from ..views.draw.drawing import draw_net

    shapes = dict(args.input_shape)
    output.write([draw_net(subject_from(args), format, args.rankdir, shapes, warn)])
    print(f"Wrote {args.out}")
