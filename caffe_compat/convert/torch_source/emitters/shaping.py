"""Layers that move values without changing them."""

from ....layers.base import Layer
from ....layers.shaping import Concat
from ..syntax import Code, call, unless
from .base import Site, emits


@emits("Flatten")
def flatten(layer: Layer, site: Site) -> str:
    options = layer.param.flatten_param
    return call(f"{site.x}.flatten", options.axis, end_dim=unless(-1, options.end_axis))


@emits("Concat")
def concat(layer: Concat, site: Site) -> str:
    return call("torch.cat", site.bottoms, dim=layer.along)


@emits("Crop")
def crop(layer: Layer, site: Site) -> str:
    options = layer.param.crop_param
    axes = len(site.shapes[0]) - site.axis(options.axis)
    return call("crop", *site.bottoms, offsets=(tuple(options.offset or [0]) * axes)[:axes])


@emits("Reshape")
def reshape(layer: Layer, site: Site) -> str:
    options, axes = layer.param.reshape_param, len(site.shapes[0])
    start = options.axis + (axes + 1) * (options.axis < 0)
    after = 0 if options.num_axes == -1 else axes - start - options.num_axes
    sizes = [*[0] * start, *options.shape.dim]
    shape = [size or Code(f"{site.x}.shape[{axis}]") for axis, size in enumerate(sizes)]
    shape += [Code(f"*{site.x}.shape[-{after}:]")] * (after > 0)
    return call(f"{site.x}.reshape", *shape or [()])


@emits("Slice")
def slice_(layer: Layer, site: Site) -> str:
    options = layer.param.slice_param
    axis = options.slice_dim if options.HasField("slice_dim") else options.axis
    parts = call(f"{site.x}.tensor_split", list(options.slice_point) or site.tops, dim=axis)
    return parts if site.tops > 1 else f"{parts}[0]"


@emits("Tile")
def tile(layer: Layer, site: Site) -> str:
    options = layer.param.tile_param
    later_axes = len(site.shapes[0]) - site.axis(options.axis) - 1
    return call(f"{site.x}.tile", options.tiles, *[1] * later_axes)


@emits("Permute")
def permute(layer: Layer, site: Site) -> str:
    order = dict.fromkeys([*layer.param.permute_param.order, *range(len(site.shapes[0]))])
    return call(f"{site.x}.permute", *order or [()])


@emits("ShuffleChannel")
def shuffle_channel(layer: Layer, site: Site) -> str:
    group = layer.param.shuffle_channel_param.group
    return f"{site.x}.unflatten(1, ({group}, -1)).transpose(1, 2).flatten(1, 2)"


@emits("BatchReindex")
def batch_reindex(layer: Layer, site: Site) -> str:
    return f"{site.x}.index_select(0, {site.bottoms[1]}.long())"


@emits("Filter")
def filter_(layer: Layer, site: Site) -> str:
    *batches, selector = site.bottoms
    return ", ".join(f"{x}[{selector}.flatten() != 0]" for x in batches)
