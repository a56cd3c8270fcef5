"""draw a net as SVG, DOT or Mermaid"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..files import Output
from .subject import add_subject_flags, subject_from, warn


def add_arguments(parser: ArgumentParser) -> None:
    add_subject_flags(parser)
    parser.add_argument("out", type=Path, metavar="OUT", help="an .svg, a .dot or an .mmd")
    help = "top to bottom (the default), or left to right"
    parser.add_argument("--rankdir", type=str.upper, choices=["TB", "LR"], help=help)


def run(args: Namespace) -> None:
    from ..views.draw.languages import as_dot, as_mermaid
    from ..views.draw.svg import as_svg
    from ..views.output import output_format

    writers = {"svg": as_svg, "dot": as_dot, "gv": as_dot, "mmd": as_mermaid, "mermaid": as_mermaid}
    write = writers[output_format(args.out, writers)]
    output = Output(args.out, args.file)

    from ..views.draw.drawing import diagram_of

    diagram, warnings = diagram_of(subject_from(args), dict(args.input_shape))
    warn(warnings)
    output.write([write(diagram, args.rankdir == "LR").encode()])
    print(f"Wrote {args.out}")
