"""show a deploy net's best classes for images"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..errors import CaffeError
from ..files import read_lines
from ..proto.definitions import comma_separated
from ..proto.schema import TEST
from .flags import add_engine_flags, add_state_flags, caffe_flag, engine_from, positive


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--labels", metavar="FILE", help="the classes' names, one to a line")
    add("--top", type=positive, default=5, metavar="K", help="how many to show (default 5)")
    add("--resize", type=positive, metavar="N", help="resize to N x N, then crop the centre")
    add_image_arguments(parser)


def add_image_arguments(parser: ArgumentParser) -> None:
    """Those of any command that runs image files through a deploy net."""
    add = parser.add_argument
    add("images", nargs="+", type=Path, metavar="IMAGE")
    caffe_flag(parser, "model", "a prototxt with one Input", required=True, metavar="FILE")
    caffe_flag(parser, "weights", "caffemodels", required=True, type=comma_separated, metavar="A,B")
    add("--mean", metavar="FILE|B,G,R", help="a .binaryproto or .npy, or values, to subtract")
    add("--scale", type=float, default=1, help="to multiply by after that; pixels are 0 to 255")
    add("--rgb", action="store_true", help="the net and its mean are RGB, not Caffe's usual BGR")
    add_state_flags(parser)
    add_engine_flags(parser)


def run(args: Namespace) -> None:
    from ..inference.classify import Preparation, classify, parse_mean
    from ..load import load_net

    engine = engine_from(args, training=False)
    net = load_net(args.model, args.weights, TEST, args.level, args.stage)
    names = [line for _, line in read_lines(args.labels)] if args.labels else []
    preparation = Preparation(parse_mean(args.mean or "0"), args.scale, args.resize, args.rgb)
    for path, scores in zip(
        args.images, classify(net, engine, args.images, preparation), strict=True
    ):
        if names and len(names) != len(scores):
            raise CaffeError(f"{args.labels}: it has {len(names)} names, for {len(scores)} classes")
        print(path)
        for index in (-scores).argsort(kind="stable")[: args.top]:
            print(f"  {scores[index]:.4f}  {names[index] if names else index}")
