"""store MNIST's images and labels as a database"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..glog import log
from .flags import add_backend_flag


def add_arguments(parser: ArgumentParser) -> None:
    add_files(parser)
    add_backend_flag(parser)


def add_files(parser: ArgumentParser) -> None:
    parser.add_argument("images", type=Path, metavar="IMAGE_FILE")
    parser.add_argument("labels", type=Path, metavar="LABEL_FILE")
    parser.add_argument("database", type=Path, metavar="DB_NAME")


def run(args: Namespace) -> None:
    from ..data.convert import numbered_records
    from ..data.database import write_database
    from ..data.published import read_idx_pair

    images, labels = read_idx_pair(args.images, args.labels)
    write_database(args.database, numbered_records(images, labels, 8), args.backend)
    log.info(f"Processed {len(images)} files.")
