"""write a standard data set as LMDBs and a mean file"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..data.names import DATA_SET_NAMES


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", choices=DATA_SET_NAMES)
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: examples/NAME")
    parser.add_argument(
        "--from",
        dest="source",
        type=Path,
        metavar="DIR",
        help="read the published files from here, packed or not, instead of downloading them",
    )
    parser.add_argument(
        "--pad",
        type=int,
        default=0,
        metavar="N",
        help="also store the training images with N black pixels on each side, for random crops",
    )


def run(args: Namespace) -> None:
    from ..data.standard import default_folder, make_data_set

    make_data_set(args.name, args.out or default_folder(args.name), args.source, args.pad)
