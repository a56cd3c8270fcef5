"""show a net's best classes for images"""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import printable
from ..proto.definitions import comma_separated
from .flags import add_engine_flags, add_state_flags, caffe_flag, engine_from, positive
from .preprocessing import add_preprocessing_flags, preprocessing_from

if TYPE_CHECKING:
    from ..convert.model import Model
    from ..inference.predictor import Predictor


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("images", nargs="+", type=Path, metavar="IMAGE", help="files, or folders of them")
    add("--top", type=positive, default=5, metavar="K", help="how many to show (default 5)")
    add_net_arguments(parser)


def add_net_arguments(parser: ArgumentParser, classifies: bool = True) -> None:
    """Those of any command that runs images through a net."""
    caffe_flag(parser, "model", "a deploy net or a training net", required=True, metavar="FILE")
    caffe_flag(parser, "weights", "caffemodels", required=True, type=comma_separated, metavar="A,B")
    add_preprocessing_flags(parser, classifies)
    add_state_flags(parser)
    add_engine_flags(parser)


def model_from(args: Namespace) -> "Model":
    from ..inference.predictor import read_model

    return read_model(args.model, args.level, args.stage)


def predictor_from(args: Namespace, model: "Model", count: int) -> "Predictor":
    from ..data.overrides import Overrides
    from ..inference.predictor import Predictor

    overrides = Overrides(**preprocessing_from(args))
    return Predictor(model, args.weights, engine_from(args, training=False), overrides, count)


def run(args: Namespace) -> None:
    from ..inference.classify import Scorer, gather_images, image_batches

    images = gather_images(args.images)
    predictor = predictor_from(args, model_from(args), len(images))
    scorer = Scorer(predictor)
    names = predictor.labels(scorer.count) or range(scorer.count)
    for batch, pixels in image_batches(predictor, images):
        for image, scores in zip(batch, scorer.scores(pixels), strict=True):
            print(printable(str(image.path)))
            for index in (-scores).argsort(kind="stable")[: args.top]:
                print(printable(f"  {scores[index]:.4f}  {names[index]}"))
