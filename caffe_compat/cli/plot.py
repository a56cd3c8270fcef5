"""plot or tabulate the curves of training logs, and compare their means over windows"""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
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
    help = "give the means after iteration A, up to B; may be repeated (default: a few round ones)"
    add("--window", type=window, action="append", default=[], metavar="A:B", help=help)


def window(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{1,18}) *[-:] *(\d{1,18})", re.sub(r"[,_](?=\d{3})", "", text))
    if not found or int(found[1]) >= int(found[2]):
        raise ArgumentTypeError(f"{text} is not two rising iterations, such as 40000:50000")
    return int(found[1]), int(found[2])


def run(args: Namespace) -> None:
    from ..views.monitor.curves import curves_csv
    from ..views.monitor.logs import read_runs
    from ..views.monitor.means import means_table
    from ..views.monitor.windows import Window
    from ..views.output import output_format

    formats = ["png", "svg", "pdf", "csv"]
    format, output = output_format(args.out, formats), Output(args.out, *args.logs)
    if (last := args.logs[-1]).suffix.lower()[1:] in formats:
        raise CaffeError(f"{last} is not a log; to write to it, give --out {last}")
    runs = read_runs(args.logs, args.start)
    table = means_table(runs, [Window(*each) for each in args.window])
    if format == "csv":
        if args.smooth > 1:
            raise CaffeError("--smooth is for pictures; a .csv holds the values as logged")
        content = curves_csv(runs).encode()
    else:
        from ..views.monitor.plot import render

        content = render(runs, format, args.smooth)
    output.write([content])
    print(f"{table}Wrote {args.out}")
