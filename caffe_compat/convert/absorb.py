"""Moving an image's channel order, mean and scale into the layers that read it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..data.preprocessing import Preprocessing
from ..layers.base import Layer
from ..layers.convolution import Convolution
from ..layers.inner_product import InnerProduct
from ..proto.binary import Shape, StoredBlob
from ..proto.schema import LayerParameter, NetParameter
from ..proto.weights.stored import Weights


@dataclass
class Part:
    """A layer and its values, both free to be changed."""

    param: LayerParameter
    blobs: list[np.ndarray] = field(default_factory=list)
    built: Layer | None = None  # as it was set up in its net
    shape: Shape = ()  # of its first top, for one image


def weights_of(parts: Iterable[Part], net: str, path: str) -> Weights:
    stored = ((part.param, list(map(StoredBlob.of, part.blobs))) for part in parts)
    return Weights.of(NetParameter(name=net), stored, path)


def absorb(parts: Sequence[Part], image: str, shape: Shape, record: Preprocessing) -> list[Part]:
    """Change the readers of `image`, which took it prepared by `record`, to take raw BGR or grey.

    Returns the layers that must come first to do what they cannot, without bottoms and tops.
    """
    mean, scale = (x.astype(float) for x in record.mean_and_scale(shape[1:]))
    # The old input is matrix @ (pixels - offset), along the channels.
    order = slice(None, None, -1 if record.channels == "RGB" else 1)
    matrix = (np.eye(shape[0]) * scale.ravel())[:, order]
    offset = np.broadcast_to(mean, (shape[0], *mean.shape[1:]))[order]
    products, added = _products(parts, image), []
    pads = any(isinstance(x.built, Convolution) and any(x.built.geometry.pad) for x in products)
    # Padding stands for the mean, not for black, so a bias would be wrong at the borders.
    if offset.any() and (offset[0].size > 1 or pads):
        added.append(_scale_layer("mean", np.ones_like(offset), -offset))
        offset = np.zeros_like(offset)
    offset = offset[:, 0, 0]
    for part in products:
        _mix_into(part, matrix, offset)
    if not products and (offset.any() or (matrix != np.eye(shape[0])).any()):
        added.append(_mixing_layer(matrix, offset))
    for part in added:
        for _ in part.blobs:
            part.param.param.add(lr_mult=0, decay_mult=0)
    return added


def _products(parts: Sequence[Part], image: str) -> list[Part]:
    """Its readers, if each is a product over all its channels with weights of its own."""
    names, readers = {image}, []
    for part in (x for x in parts if not names.isdisjoint(x.param.bottom)):
        if part.param.type == "Split":
            names.update(part.param.top)
        else:
            readers.append(part)
    users = Counter(spec.name for part in parts for spec in part.param.param if spec.name)
    is_shared = any(users[spec.name] > 1 for part in readers for spec in part.param.param)
    is_overwritten = any(names.intersection(part.param.top) for part in readers)
    return [] if is_shared or is_overwritten or not all(map(_is_product, readers)) else readers


def _is_product(part: Part) -> bool:
    layer = part.built
    if not part.blobs or len(part.param.bottom) != 1:
        return False
    if type(layer) is Convolution:
        return layer.channel_axis == 1 and layer.geometry.group == 1 and not layer.transposed
    return type(layer) is InnerProduct and layer.first_axis == 1 and not layer.transpose


def _mix_into(part: Part, matrix: np.ndarray, offset: np.ndarray) -> None:
    weight, *bias = part.blobs
    mixed = np.einsum("ocp,cd->odp", weight.reshape(len(weight), len(matrix), -1), matrix)
    if offset.any():
        if not bias:
            block = "convolution" if isinstance(part.built, Convolution) else "inner_product"
            getattr(part.param, f"{block}_param").bias_term = True
        bias = [sum(bias) - mixed.sum(2) @ offset]
    part.blobs = [mixed.reshape(weight.shape), *bias]


def _mixing_layer(matrix: np.ndarray, offset: np.ndarray) -> Part:
    shift, gains = -matrix @ offset, np.diagonal(matrix)
    if (matrix == np.diag(gains)).all():
        return _scale_layer("scaled", gains[:, None, None], shift[:, None, None])
    options = {"num_output": len(matrix), "kernel_size": [1]}
    param = LayerParameter(name="rgb", type="Convolution", convolution_param=options)
    return Part(param, [matrix[:, :, None, None], shift])


def _scale_layer(name: str, gain: np.ndarray, shift: np.ndarray) -> Part:
    """More importers know Scale than Bias."""
    param = LayerParameter(name=name, type="Scale", scale_param={"bias_term": True})
    if gain[0].size == 1:
        return Part(param, [gain.ravel(), shift.ravel()])
    param.scale_param.num_axes = 3
    return Part(param, [gain, shift])
