"""Layers with blobs, and fillers."""

import math
from dataclasses import replace

import torch

from ....layers.base import Layer
from ....layers.convolution import Convolution
from ....layers.inner_product import InnerProduct
from ....layers.normalization import BatchNorm
from ....layers.recurrent import Recurrent
from ....layers.sources import DummyData
from ....proto.schema import Message, enum_name
from ..submodules import Held, held_by
from ..syntax import Code, call, compact, shortest, unless
from .base import Site, emits


@emits("Convolution", "Deconvolution", "DepthwiseConvolution", "ConvolutionDepthwise")
def convolution(layer: Convolution, site: Site) -> str:
    geometry, shape, axis = layer.geometry, layer.blob_specs[0].shape, layer.channel_axis
    bias = unless(True, layer.param.convolution_param.bias_term)
    if 1 <= len(layer.kernel) <= 3:
        constructor = call(
            f"nn.Conv{'Transpose' * layer.transposed}{len(layer.kernel)}d",
            layer.channels,
            layer.outputs_and_group()[0],
            kernel_size=compact(layer.kernel),
            stride=unless(1, compact(geometry.stride)),
            padding=unless(0, compact(geometry.pad)),
            dilation=unless(1, compact(geometry.dilation)),
            groups=unless(1, geometry.group),
            bias=bias,
        )
    else:
        constructor = call("ConvNd", shape, call("Geometry", **geometry._asdict()), bias=bias)
    module = site.module(constructor)
    return ", ".join(
        call(module, x) if axis == 1 else call("over_batch_axes", module, x, axis)
        for x in site.bottoms
    )


@emits("InnerProduct")
def inner_product(layer: InnerProduct, site: Site) -> str:
    options, axis = layer.param.inner_product_param, layer.first_axis
    kind = "TransposedLinear" if layer.transpose else "nn.Linear"
    constructor = call(kind, layer.inputs, options.num_output, bias=unless(True, options.bias_term))
    x = site.x if axis == len(site.shapes[0]) - 1 else call(f"{site.x}.flatten", axis)
    return call(site.module(constructor), x)


@emits("BatchNorm")
def batch_norm(layer: BatchNorm, site: Site) -> str:
    shape, factor = site.shapes[0], layer.storage[2]
    if not layer.use_global_stats and math.prod(shape) == layer.channels:
        raise layer.error("torch cannot take a batch's statistics over one value a channel")
    mean, variance = layer.stored_statistics()
    held = [
        *(held_by(site.step.scale) if site.step.scale else held_by(layer)[3:]),
        Held("running_mean", mean, layer.storage[0]),
        Held("running_var", variance, layer.storage[1]),
        Held("num_batches_tracked", torch.tensor(_batches_behind(layer)), factor),
    ]
    kind = f"nn.BatchNorm{len(shape) - 2 if len(shape) in (4, 5) else 1}d"
    constructor = call(
        kind,
        layer.channels,
        eps=unless(1e-5, layer.eps),
        momentum=unless(0.1, 1 - shortest(layer.fraction)),
        affine=unless(True, len(held) > 3),
    )
    # A test net's copy of the layer need not repeat the fraction.
    module = site.module(constructor, held, kind=(kind, layer.eps))
    x = site.x if len(shape) <= 5 else Code(f"{site.x}.flatten(2)")
    if site.training and layer.use_global_stats:
        site.submodules.frozen.add(id(factor))
    if site.training != layer.use_global_stats and id(factor) not in site.submodules.frozen:
        y = call(module, x)
    else:
        y = call("run_as", module, x, training=not layer.use_global_stats)
    return y if len(shape) <= 5 else f"{y}.reshape_as({site.x})"


def _batches_behind(layer: BatchNorm) -> int:
    """How many batches give its third blob, the sum of the powers of the fraction."""
    fraction, total, endless = layer.fraction, float(layer.blobs[2]), 10**6
    if layer.scale_bias or not total > 0:
        return endless if layer.stored_statistics()[1].any() else 0
    if fraction == 1:
        return math.ceil(min(total, endless))
    rest = 1 - total * (1 - fraction)
    return max(round(math.log(rest, fraction)), 1) if rest > 0 and fraction > 0 else endless


@emits("Scale", "Bias")
def scale(layer: Layer, site: Site) -> str:
    kind = layer.param.type
    options = getattr(layer.param, f"{kind.lower()}_param")
    shape = site.shapes[1] if len(site.shapes) == 2 else layer.blob_specs[0].shape
    axis = site.axis(options.axis) if shape else 0
    stated = unless(1, axis) if shape else 0
    if len(site.bottoms) == 1:
        bias = unless(True, options.bias_term) if kind == "Scale" else None
        return site.through(kind, *shape, axis=stated, bias=bias)
    operand = site.bottoms[1]
    if shape and axis + len(shape) < len(site.shapes[0]):
        operand = call("aligned", operand, site.x, axis)
    y = Code(f"{site.x} {'*' if kind == 'Scale' else '+'} {operand}")
    return call(site.module(call("Bias", *shape, axis=stated)), y) if layer.blob_specs else y


@emits("PReLU")
def prelu(layer: Layer, site: Site) -> str:
    (slopes,) = held_by(layer)
    flat = replace(slopes, value=slopes.value.reshape(-1))
    return call(site.module(call("nn.PReLU", len(flat.value)), [flat]), site.x)


@emits("Embed")
def embed(layer: Layer, site: Site) -> str:
    kind = "Embed" if layer.param.embed_param.bias_term else "nn.Embedding"
    return f"{site.module(call(kind, *layer.blob_specs[0].shape))}({site.x}.long())"


@emits("Normalize")
def normalize(layer: Layer, site: Site) -> str:
    options, shape = layer.param.norm_param, layer.blob_specs[0].shape
    return site.through(
        "L2Normalize", *shape, across_spatial=options.across_spatial, eps=options.eps
    )


@emits("LSTM", "RNN")
def recurrent(layer: Recurrent, site: Site) -> str:
    inputs = {spec.name: spec.shape[-1] for spec in layer.blob_specs}
    constructor = call(
        layer.param.type,
        inputs["weight"],
        layer.width,
        static_inputs=inputs.get("static_weight"),
        expose_hidden=unless(False, bool(layer.exposed)),
    )
    # Each layer carries a state of its own, whatever blobs it shares.
    return call(site.module(constructor, kind=layer), *site.bottoms)


@emits("Parameter")
def parameter(layer: Layer, site: Site) -> str:
    return site.through("Stored", *layer.blob_specs[0].shape)


@emits("DummyData")
def dummy_data(layer: DummyData, site: Site) -> str:
    if not layer.replayable:
        raise layer.error("random DummyData cannot be verified; make it an Input layer")
    blanks = (call(site.module(call("Blank", *shape))) for shape in layer.shapes)
    return ", ".join(map(filling, layer.fillers, blanks))


def filling(filler: Message, tensor: Code) -> str:
    """An expression that fills a tensor."""
    normal = {"mean": unless(0, filler.mean), "std": filler.std}
    match filler.type:
        case "constant" if filler.value in (0, 1):
            return call("nn.init.ones_" if filler.value else "nn.init.zeros_", tensor)
        case "constant":
            return call("nn.init.constant_", tensor, filler.value)
        case "uniform":
            return call("nn.init.uniform_", tensor, filler.min, filler.max)
        case "gaussian" if filler.sparse >= 0:
            return call("sparse_normal_", tensor, filler.sparse, **normal)
        case "gaussian":
            return call("nn.init.normal_", tensor, **normal)
        case "xavier" | "msra":
            norm = unless("FAN_IN", enum_name(filler, "variance_norm"))
            return call(f"{filler.type}_", tensor, variance_norm=norm)
    return call(f"{filler.type}_", tensor)
