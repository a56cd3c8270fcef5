"""run the papers' experiments"""

import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from functools import partial
from pathlib import Path

from ..files import Output
from ..papers.experiments import experiment, experiments
from .flags import add_engine_flags, add_settings_flag, engine_from, positive


def fraction(text: str) -> float:
    if not 0 < float(text) <= 100:
        raise ArgumentTypeError("it must be above 0, and at most 100")
    return float(text)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="experiments to run, in order")
    add("--list", action="store_true", help="show the experiments and their published figures")
    add("--seeds", type=positive, default=1, metavar="N", help="runs of each, for mean and spread")
    add("--out", type=Path, default=Path("runs"), metavar="DIR", help="default: runs")
    add("--from", dest="source", type=Path, metavar="DIR", help="the data's published files")
    add("--pretrained", metavar="FILE|NAME", help="ImageNet weights, in place of torchvision's")
    add("--scale", type=fraction, default=1, metavar="F", help="multiply all iteration counts by F")
    add("--until", type=positive, metavar="N", help="pause at the first test from iteration N on")
    add_settings_flag(parser)
    add_engine_flags(parser)


def run(args: Namespace) -> None:
    from rich.console import Console

    from ..papers.results import list_table, plot_curves, results_table, windows_table

    console, subjects = Console(markup=False, highlight=False), list(map(experiment, args.names))
    if not console.is_terminal:
        console.width = 120
    if args.list or not subjects:
        console.print(list_table(subjects or experiments().values()))
        return

    from ..papers.reproduce import Options, Run

    make_engine = partial(engine_from, args, True)
    options = Options(args.out, args.source, args.pretrained, args.set, args.scale)
    runs = [[Run(subject, seed, options) for seed in range(args.seeds)] for subject in subjects]
    until = options.scaled(args.until) if args.until else math.inf
    results = [
        (seeds[0].subject, [r.complete(make_engine, until) for r in seeds]) for seeds in runs
    ]
    console.print(results_table(results, options.scaled))
    windows = windows_table((seeds[0].subject, [r.window_means() for r in seeds]) for seeds in runs)
    if windows.rows:
        console.print(windows)
    setups = {f"{r.precision} on {r.device}" for _, records in results for r in records}
    print(f"Run in {', '.join(sorted(setups))}.")
    if not all(record.finished for _, records in results for record in records):
        print("Paused by --until. Without it, the same command carries on.")
    if args.set or args.scale != 1:
        print("With --set or --scale, these are not the papers' settings.")
    with Output(args.out / "curves.png").staged() as path:
        plot_curves(results, path)
    print(f"Curves: {args.out / 'curves.png'}")
