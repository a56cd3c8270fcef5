"""find the mean of a database's images"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..files import Output
from ..glog import log
from .flags import add_backend_flag


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("database", type=Path, metavar="INPUT_DB")
    parser.add_argument("output", nargs="?", metavar="OUTPUT_FILE", help="a .binaryproto to write")
    add_backend_flag(parser)


def run(args: Namespace) -> None:
    from ..data.convert import mean_image
    from ..data.database import open_database
    from ..proto.binary import write_mean

    database = open_database(args.database, args.backend)
    output = args.output and Output(args.output, args.database / database.marker)
    mean = mean_image(database)
    if output:
        log.info(f"Write to {args.output}")
        with output.staged() as path:
            write_mean(path, mean)
    log.info(f"Number of channels: {len(mean)}")
    for channel, plane in enumerate(mean):
        log.info(f"mean_value channel [{channel}]:{plane.mean():g}")
