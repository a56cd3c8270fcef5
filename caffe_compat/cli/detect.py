"""show the objects that an SSD finds in images, and draw their boxes"""

from argparse import ArgumentParser, Namespace
from collections import Counter
from pathlib import Path

from ..errors import CaffeError, printable
from ..files import make_folder
from ..proto.schema import TEST
from .classify import add_image_arguments
from .flags import engine_from


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--labels", type=Path, metavar="FILE", help="a label map, or names from label 0, one a line"
    )
    add("--threshold", type=float, default=0.5, metavar="P", help="the least score (default 0.5)")
    add(
        "--out",
        type=Path,
        metavar="DIR",
        help="draw the boxes on each image, as DIR/NAME.boxes.png",
    )
    add_image_arguments(parser)


def run(args: Namespace) -> None:
    from ..forks.ssd.detect import detect, draw, read_names
    from ..inference.classify import Preparation, parse_mean
    from ..load import load_net

    stem, count = Counter(path.stem for path in set(args.images)).most_common(1)[0]
    if args.out and count > 1:
        raise CaffeError(f'{count} images are named "{stem}", so --out would draw them to one file')
    engine = engine_from(args, training=False)
    net = load_net(args.model, args.weights, TEST, args.level, args.stage)
    names = read_names(args.labels) if args.labels else {}
    preparation = Preparation(parse_mean(args.mean or "0"), args.scale, None, args.rgb)
    results = detect(net, engine, args.images, preparation, args.threshold, names)
    for path, (image, detections) in zip(args.images, results, strict=True):
        print(path)
        for each in detections:
            print(f"  {each.score:.4f} ", *(f"{x:4}" for x in each.box), "", printable(each.name))
        if args.out:
            make_folder(args.out)
            draw(image, detections, args.out / f"{path.stem}.boxes.png")
