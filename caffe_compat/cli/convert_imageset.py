"""store a list of labelled images as a database"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..glog import log
from .flags import add_backend_flag, add_switch, caffe_flag


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("root", metavar="ROOTFOLDER/", help="prefixed to each path as it stands")
    parser.add_argument("listing", type=Path, metavar="LISTFILE", help="lines of path and label")
    parser.add_argument("database", type=Path, metavar="DB_NAME")
    add_backend_flag(parser)
    add_switch(parser, "gray", "read the images as grey")
    add_switch(parser, "shuffle", "store them in a random order")
    add_switch(parser, "check_size", "refuse images of unequal sizes")
    add_switch(parser, "encoded", "store image files instead of raw pixels")
    caffe_flag(parser, "encode_type", "their format, such as png; implies -encoded", default="")
    for side in "height", "width":
        caffe_flag(
            parser, f"resize_{side}", "give both, to resize", type=int, default=0, metavar="N"
        )


def run(args: Namespace) -> None:
    from ..data.convert import image_records
    from ..data.database import write_database
    from ..data.image_list import ImageList
    from ..rng.stream import RandomStream

    size = max(args.resize_height, 0), max(args.resize_width, 0)
    images = ImageList(args.listing, args.root, not args.gray, *size)
    if args.shuffle:
        RandomStream().shuffle(images.entries)
    log.info(f"A total of {images.size} images.")
    encoding = args.encode_type.lower() if args.encoded or args.encode_type else None
    write_database(args.database, image_records(images, encoding, args.check_size), args.backend)
