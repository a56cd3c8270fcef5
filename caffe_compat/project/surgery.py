"""Making a base's layers fit to train on a Data layer's images, under a new head."""

import numpy as np

from ..convert.absorb import Part, absorb
from ..data.preprocessing import Preprocessing
from ..proto.binary import array_to_blob
from ..proto.schema import LayerParameter
from .base import Base

HEAD_RATE = 10  # how many times as fast a new head learns as trained layers


def take_plain_images(base: Base, wanted: Preprocessing) -> Preprocessing:
    """Make the net do what a Data layer cannot: reorder channels, and scale each its own way.

    The mean stays outside, so zero padding is still zero and the net's results are unchanged.
    """
    scales = np.array(wanted.scale)
    scale = wanted.scale[0] if len(set(scales)) == 1 else float(f"{scales.mean():.2g}")
    inner = Preprocessing(wanted.channels, scale=tuple(scales / scale))
    for part in absorb(base.parts, base.image, base.shape, inner):
        param, top = part.param, base.image
        param.name, base.image = base.new_name("mix_channels"), base.new_name("image")
        param.bottom[:], param.top[:] = [base.image], [top]
        param.blobs.extend(map(array_to_blob, part.blobs))  # the base may have no weights file
        base.parts.insert(0, Part(param, shape=base.shape))
    mean = wanted.mean[:: -1 if wanted.channels == "RGB" else 1]
    return Preprocessing("BGR" if base.shape[0] == 3 else "grey", mean=mean, scale=(scale,))


def make_trainable(base: Base, keeps_statistics: bool) -> None:
    """Deploy nets lack fillers, and their BatchNorm suits neither few images nor a short run."""
    for part in base.parts:
        param = part.param
        if param.type == "BatchNorm":
            options = param.batch_norm_param
            if not options.scale_bias and not any(spec.name for spec in param.param):
                param.ClearField("param")
            if keeps_statistics and part.blobs:
                options.use_global_stats = True
                options.ClearField("moving_average_fraction")
            else:
                options.ClearField("use_global_stats")
                options.moving_average_fraction = 0.9
                # Sums over a long run would outweigh those of a short one.
                if len(part.blobs) == 3 and (batches := part.blobs[2].item()):
                    part.blobs = [blob / batches for blob in part.blobs]
        elif not part.blobs and not param.blobs:
            _add_filler(param)


def _add_filler(param: LayerParameter) -> None:
    for _, options in param.ListFields():
        if hasattr(options, "weight_filler") and not options.HasField("weight_filler"):
            options.weight_filler.type = "msra"


def new_head(base: Base, classes: int) -> list[Part]:
    """One InnerProduct. After averaging, it also does the work of a 1 x 1 Convolution."""
    parts, bottom = [], base.features
    if base.needs_pooling:
        name, options = base.new_name("average"), {"pool": "AVE", "global_pooling": True}
        parts.append(Part(new_layer(name, "Pooling", [bottom], pooling_param=options)))
        bottom = name
    name, rate = base.new_name("score"), HEAD_RATE if base.is_trained else 1
    filler = {"type": "gaussian", "std": 0.001} if base.is_trained else {"type": "xavier"}
    options = {"num_output": classes, "weight_filler": filler}
    rates = [{"lr_mult": rate}, {"lr_mult": rate, "decay_mult": 0}]
    product = new_layer(name, "InnerProduct", [bottom], param=rates, inner_product_param=options)
    return [*parts, Part(product)]


def new_layer(name: str, kind: str, bottoms: list[str], **options: object) -> LayerParameter:
    return LayerParameter(name=name, type=kind, bottom=bottoms, top=[name], **options)
