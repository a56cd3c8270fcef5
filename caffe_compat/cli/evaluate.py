"""measure a classifier: accuracy, precision and recall, confusions, and its worst mistakes"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..errors import CaffeError, printable
from ..files import Output, make_folder
from .classify import add_net_arguments, model_from, predictor_from


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    help = "images, with one subfolder a class (default: the net's own test data)"
    add("folder", nargs="?", type=Path, metavar="FOLDER", help=help)
    help = "where the tables and pictures go (default: evaluation)"
    add("--out", type=Path, default=Path("evaluation"), metavar="DIR", help=help)
    add_net_arguments(parser)


def run(args: Namespace) -> None:
    from ..data.folders import check_apart
    from ..inference.evaluate import evaluate
    from ..inference.examples import FolderExamples, own_examples
    from ..inference.report import FILES, report, write_report

    if args.folder:
        check_apart(args.folder, args.out)
    elif args.resize or args.channels:
        raise CaffeError("--resize, --rgb and --bgr are for a folder; test data is read as it is")
    model = model_from(args)
    examples = FolderExamples(args.folder) if args.folder else own_examples(model)
    inputs = filter(None, [args.model, *args.weights, args.folder, args.labels])
    output = Output(args.out / FILES[0], *inputs)
    result = evaluate(predictor_from(args, model, examples.count), examples)
    print(report(result))
    make_folder(args.out)
    write_report(result, output)
    print(f"Wrote {', '.join(FILES)} in {printable(str(args.out))}")
