"""The checks that several of SSD's layers make."""

import math

from ...layers.base import Layer
from ...proto.binary import Shape, describe
from ...proto.schema import (
    DetectionEvaluateParameter,
    DetectionOutputParameter,
    MultiBoxLossParameter,
    SaveOutputParameter,
)


def check_predictions(
    layer: Layer,
    options: DetectionOutputParameter | MultiBoxLossParameter,
    offsets: Shape,
    scores: Shape,
    priors: Shape,
) -> None:
    if len(priors) < 3 or priors[1] != 2 or math.prod(priors[2:]) % 4 or not (offsets and scores):
        given = f"{describe(offsets)}, {describe(scores)} and {describe(priors)}"
        raise layer.error(f"its bottoms are {given}, not offsets, scores and 1 x 2 x 4n priors")
    count = math.prod(priors[2:]) // 4
    sets = 1 if options.share_location else options.num_classes
    sizes = math.prod(offsets[1:]), math.prod(scores[1:])
    if sizes != (count * sets * 4, count * options.num_classes) or offsets[0] != scores[0]:
        given = f"offsets {describe(offsets)} and scores {describe(scores)}"
        raise layer.error(f"{given} do not fit {count} priors and {options.num_classes} classes")


def check_rows(layer: Layer, shape: Shape, width: int, what: str) -> None:
    if (*shape[:2], *shape[3:]) != (1, 1, width):
        raise layer.error(f"a bottom is {describe(shape)}, not {what}, 1 x 1 x n x {width}")


def check_resize(
    layer: Layer, options: DetectionEvaluateParameter | SaveOutputParameter, *place: str
) -> None:
    """For a block of options that may have a resize_param."""
    resize = options.resize_param
    if options.HasField("resize_param") and not (resize.height and resize.width):
        raise layer.error("resize_param needs a height and a width", *place, "resize_param")
