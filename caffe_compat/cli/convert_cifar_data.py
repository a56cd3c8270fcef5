"""store CIFAR-10's binary batches as a training and a test database"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..glog import log
from .flags import BACKEND


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", type=Path, metavar="INPUT_FOLDER")
    parser.add_argument("folder", type=Path, metavar="OUTPUT_FOLDER")
    parser.add_argument("backend", **BACKEND)


def run(args: Namespace) -> None:
    from ..data.convert import numbered_records
    from ..data.database import prepare_database, write_database
    from ..data.published import read_cifar

    splits = read_cifar(args.source, classes=10)
    paths = {split: args.folder / f"cifar10_{split}_{args.backend.lower()}" for split in splits}
    for path in paths.values():
        prepare_database(path)
    for split, path in paths.items():
        log.info(f"Writing {path}")
        write_database(path, numbered_records(*splits[split], 5), args.backend)
