"""plot loss, accuracy and rate from training logs, or write them as CSV"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..errors import CaffeError
from ..files import Output
from .flags import positive


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("logs", nargs="+", type=Path, metavar="LOG", help="ours or real Caffe's")
    help = "a .png, .svg, .pdf or .csv (default curves.png)"
    add("-o", "--out", type=Path, default=Path("curves.png"), metavar="FILE", help=help)
    add("--from", dest="start", type=int, default=0, metavar="N", help="begin at iteration N")
    help = "draw each training value as the mean of the last N"
    add("--smooth", type=positive, default=1, metavar="N", help=help)


def run(args: Namespace) -> None:
    from ..views.curves import curves_csv
    from ..views.logs import read_runs
    from ..views.output import output_format

    formats = ["png", "svg", "pdf", "csv"]
    format, output = output_format(args.out, formats), Output(args.out, *args.logs)
    if (last := args.logs[-1]).suffix.lower()[1:] in formats:
        raise CaffeError(f"{last} is not a log; to write to it, give --out {last}")
    runs = read_runs(args.logs, args.start)
    if format == "csv":
        if args.smooth > 1:
            raise CaffeError("--smooth is for pictures; a .csv holds the values as logged")
        content = curves_csv(runs).encode()
    else:
        from ..views.plot import render

        content = render(runs, format, args.smooth)
    output.write([content])
    print(f"Wrote {args.out}")
