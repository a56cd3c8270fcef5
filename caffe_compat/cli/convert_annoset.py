"""store a list of images and their objects' boxes as a database for SSD"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..errors import CaffeError
from ..glog import log
from . import convert_imageset
from .flags import add_switch, caffe_flag


def add_arguments(parser: ArgumentParser) -> None:
    convert_imageset.add_arguments(parser)
    kinds, forms = ("classification", "detection"), ("xml", "json", "txt")
    about = "with detection, a label is the path of a file of objects"
    caffe_flag(parser, "anno_type", about, choices=kinds, default=kinds[0])
    caffe_flag(parser, "label_type", "the form of those files", choices=forms, default=forms[0])
    caffe_flag(parser, "label_map_file", "the label of each name", default="", metavar="FILE")
    add_switch(parser, "check_label", "refuse a label map that has a name twice")
    for name, about in {"min": "enlarge the shorter", "max": "shrink the longer"}.items():
        caffe_flag(parser, f"{name}_dim", f"{about} side to this", type=int, default=0, metavar="N")


def run(args: Namespace) -> None:
    from ..data.database import write_database
    from ..forks.ssd.annoset import Converter, read_entries
    from ..forks.ssd.lists import read_label_map
    from ..rng.stream import RandomStream

    has_boxes, items = args.anno_type == "detection", []
    if has_boxes and args.label_map_file:
        items = read_label_map(Path(args.label_map_file), "name" if args.check_label else None)
    elif has_boxes and args.label_type != "txt":
        raise CaffeError("-anno_type detection needs a -label_map_file")
    entries = read_entries(args.listing, has_boxes)
    if args.shuffle:
        RandomStream().shuffle(entries)
    log.info(f"A total of {len(entries)} images.")
    converter = Converter(
        args.listing,
        args.root,
        colour="grey" if args.gray else "colour",
        size=(max(args.resize_height, 0), max(args.resize_width, 0)),
        limits=(max(args.min_dim, 0), max(args.max_dim, 0)),
        encoding=args.encode_type.lower() if args.encoded or args.encode_type else None,
        label_type=args.label_type if has_boxes else None,
        labels={item.name: item.label for item in items},
    )
    write_database(args.database, converter.records(entries, args.check_size), args.backend)
