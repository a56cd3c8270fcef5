"""list a net's layers, shapes, parameters, multiply-adds and memory"""

from argparse import ArgumentParser, Namespace

from .subject import add_subject_flags, subject_from, warn


def add_arguments(parser: ArgumentParser) -> None:
    add_subject_flags(parser)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON in place of the table")
    form.add_argument("--csv", action="store_true", help="print the layers as CSV")


def run(args: Namespace) -> None:
    from ..views.summary import summarize
    from ..views.tables import summary_csv, summary_json, summary_table

    summary = summarize(subject_from(args), dict(args.input_shape))
    form = summary_json if args.json else summary_csv if args.csv else summary_table
    print(form(summary), end="", flush=True)
    warn(summary.assumptions)
