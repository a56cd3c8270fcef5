"""show the objects that an SSD finds in images, and draw their boxes"""

from argparse import ArgumentParser, Namespace
from collections import Counter
from pathlib import Path

from ..errors import CaffeError, printable
from ..files import make_folder
from .classify import add_net_arguments, model_from, predictor_from


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    help = "a label map, or names from label 0, one a line"
    add("--labels", dest="names", type=Path, metavar="FILE", help=help)
    add("--threshold", type=float, default=0.5, metavar="P", help="the least score (default 0.5)")
    help = "draw the boxes on each image, as DIR/NAME.boxes.png"
    add("--out", type=Path, metavar="DIR", help=help)
    add("images", nargs="+", type=Path, metavar="IMAGE", help="files, or folders of them")
    add_net_arguments(parser, classifies=False)


def run(args: Namespace) -> None:
    from ..forks.ssd.detect import detect, draw, read_names
    from ..inference.classify import gather_images

    images = gather_images(args.images)
    stem, count = Counter(path.stem for path in {x.path for x in images}).most_common(1)[0]
    if args.out and count > 1:
        raise CaffeError(f'{count} images are named "{stem}", so --out would draw them to one file')
    predictor = predictor_from(args, model_from(args), len(images))
    names = read_names(args.names) if args.names else dict(enumerate(predictor.record.labels))
    for path, image, detections in detect(predictor, images, args.threshold, names):
        print(printable(str(path)))
        for each in detections:
            print(f"  {each.score:.4f} ", *(f"{x:4}" for x in each.box), "", printable(each.name))
        if args.out:
            make_folder(args.out)
            draw(image, detections, args.out / f"{path.stem}.boxes.png")
