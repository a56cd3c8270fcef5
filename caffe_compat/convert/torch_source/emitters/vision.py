"""Pooling, resizing and detection."""

from ....layers.base import Layer
from ....layers.convolution import Im2col
from ....layers.pooling import SPP, Pooling
from ....proto.schema import enum_name
from ..syntax import Code, call, compact, unless, weighted_sum
from .base import Site, emits

_STOCK = {"MAX": "MaxPool2d", "AVE": "AvgPool2d"}
_CAFFES = {"MAX": "MaxPool", "AVE": "AveragePool", "STOCHASTIC": "StochasticPool"}


@emits("Pooling")
def pooling(layer: Pooling, site: Site) -> str:
    stock = None if layer.with_mask else _STOCK.get(layer.method)
    kind = Code("MaxPoolWithMask" if layer.with_mask else _CAFFES[layer.method])
    if not layer.kernel:
        constructor = call(f"nn.Adaptive{stock}", 1) if stock else call("Binned", kind)
    elif stock and _suits_torch(layer):
        constructor = call(
            f"nn.{stock}",
            kernel_size=compact(layer.kernel),
            stride=compact(layer.stride),
            padding=unless(0, compact(layer.pad)),
            ceil_mode=(layer.ceil and max(layer.stride) > 1) or None,
        )
    else:
        pad, ceil = unless((0, 0), layer.pad), unless(True, layer.ceil)
        constructor = call(kind, kernel=layer.kernel, stride=layer.stride, pad=pad, ceil=ceil)
    return _pooled(layer, site, constructor)


def _suits_torch(layer: Pooling) -> bool:
    """For inputs of every size: torch refuses wide pads, and has no window outside the input."""
    narrow = all(2 * pad <= size for pad, size in zip(layer.pad, layer.kernel or (), strict=True))
    return narrow and not layer.may_miss_bottom


def _pooled(layer: Pooling | SPP, site: Site, constructor: str) -> str:
    module = site.module(constructor)
    return site.in_phase(module) if layer.method == "STOCHASTIC" else call(module, site.x)


@emits("SPP")
def spp(layer: SPP, site: Site) -> str:
    kind = Code(_CAFFES[layer.method])
    if layer.levels == 1:
        return _pooled(layer, site, call("Binned", kind))
    return _pooled(layer, site, call("SpatialPyramid", kind, height=layer.levels))


@emits("LRN")
def lrn(layer: Layer, site: Site) -> str:
    options = layer.param.lrn_param
    size, powers = options.local_size, {"alpha": options.alpha, "beta": options.beta}
    if enum_name(options, "norm_region") == "WITHIN_CHANNEL":
        return call("lrn_within_channel", site.x, size=size, **powers)
    return site.through("nn.LocalResponseNorm", size, **powers, k=unless(1, options.k))


@emits("Im2col")
def im2col(layer: Im2col, site: Site) -> str:
    if layer.channel_axis == len(site.shapes[0]) - 1:
        return f"{site.x}.clone()"
    return call("im2col", site.x, list(zip(*layer.window, strict=True)))


@emits("Interp")
def interp(layer: Layer, site: Site) -> str:
    options, x = layer.param.interp_param, site.x
    if options.pad_beg or options.pad_end:
        x = call("F.pad", x, (options.pad_beg, options.pad_end) * 2)
    if options.HasField("shrink_factor") or options.HasField("zoom_factor"):
        factor, shrink = unless(1, options.zoom_factor), unless(1, options.shrink_factor)
        return call("zoom", x, factor=factor, shrink=shrink)
    size = options.height, options.width
    return call("resize", x, size if min(size) > 0 else Code(f"{site.bottoms[1]}.shape[2:]"))


@emits("Upsample")
def upsample(layer: Layer, site: Site) -> str:
    options = layer.param.upsample_param
    if len(site.bottoms) == 1:
        return site.through("nn.Upsample", scale_factor=options.scale)
    sizes = []
    for axis, side in (2, "h"), (3, "w"):
        terms = [(getattr(options, f"scale_{side}") or options.scale, f"{site.x}.shape[{axis}]")]
        terms += [(-1, "")] * getattr(options, f"pad_out_{side}")
        sizes.append(getattr(options, f"upsample_{side}") or weighted_sum(terms))
    return call("unpool", *site.bottoms, *sizes)


@emits("PriorBox")
def prior_box(layer: Layer, site: Site) -> str:
    options = layer.param.prior_box_param
    image = options.img_w or options.img_size, options.img_h or options.img_size
    step = options.step_w or options.step, options.step_h or options.step
    return site.through(
        "PriorBox",
        sizes=list(map(tuple, layer.get_buffer("sizes").tolist())),
        variances=layer.get_buffer("variances").tolist(),
        image_size=unless((0, 0), image),
        step=unless((0, 0), step),
        offset=unless(0.5, options.offset),
        clip=options.clip or None,
    )


@emits("DetectionOutput")
def detection_output(layer: Layer, site: Site) -> str:
    options = layer.param.detection_output_param
    nms, has_threshold = options.nms_param, options.HasField("confidence_threshold")
    return site.through(
        "DetectionOutput",
        code_type=enum_name(options, "code_type"),
        nms_threshold=nms.nms_threshold,
        confidence_threshold=options.confidence_threshold if has_threshold else None,
        top_k=nms.top_k if nms.HasField("top_k") and nms.top_k >= 0 else None,
        keep_top_k=options.keep_top_k if options.keep_top_k >= 0 else None,
        background=unless(0, options.background_label_id),
        variance_in_offsets=options.variance_encoded_in_target or None,
    )


@emits("ROIPooling")
def roi_pooling(layer: Layer, site: Site) -> str:
    options = layer.param.roi_pooling_param
    size = options.pooled_h, options.pooled_w
    return call("roi_pool", *site.bottoms, *size, scale=options.spatial_scale)
