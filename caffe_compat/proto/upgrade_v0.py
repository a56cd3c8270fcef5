"""The format of 2013, `layers { layer { ... } }`, rewritten as V1."""

from dataclasses import replace
from typing import Any

from google.protobuf.message import Message

from ..glog import log
from .origin import Origin
from .schema import NetParameter, V1LayerParameter, is_repeated

# Types that V1 spells otherwise than in capitals, each with the V1 field that takes its options.
_TYPES = {
    "conv": ("CONVOLUTION", "convolution_param"),
    "images": ("IMAGE_DATA", "image_data_param"),
    "innerproduct": ("INNER_PRODUCT", "inner_product_param"),
    "pool": ("POOLING", "pooling_param"),
}
V0_NAMES = {
    "batchsize": "batch_size",
    "biasterm": "bias_term",
    "cropsize": "crop_size",
    "kernelsize": "kernel_size",
    "meanfile": "mean_file",
    "shuffle_images": "shuffle",
}
_OF_THE_LAYER = ("name", "blobs", "blobs_lr", "weight_decay", "hdf5_output_param")
TRANSFORM_FIELDS = ("scale", "mean_file", "crop_size", "mirror")


def upgrade_v0(net: NetParameter, origins: list[Origin]) -> list[Origin]:
    """Rewrite `net.layers`, folding padding layers away. Returns the origins of those that stay."""
    paddings: dict[str, tuple[V1LayerParameter, Origin]] = {}
    kept = []
    for layer, origin in zip(net.layers, origins, strict=True):
        for i, bottom in enumerate(layer.bottom):
            if bottom in paddings:
                padding, merged = paddings[bottom]
                origin = replace(origin, merged=(merged,))
                if layer.layer.type not in ("conv", "pool"):
                    raise origin.error("only a conv or pool layer can follow a padding layer")
                layer.layer.pad, layer.bottom[i] = padding.layer.pad, padding.bottom[0]
        if layer.layer.type != "padding":
            kept.append((_upgraded(layer, origin.at("layer")), origin))
        elif (len(layer.bottom), len(layer.top)) == (1, 1):
            paddings[layer.top[0]] = layer, origin
        else:
            raise origin.error("a padding layer has one bottom and one top")
    net.ClearField("layers")
    net.layers.extend(layer for layer, _ in kept)
    return [origin for _, origin in kept]


def _upgraded(old: V1LayerParameter, origin: Origin) -> V1LayerParameter:
    layer, kind = V1LayerParameter(bottom=old.bottom, top=old.top), old.layer.type
    name, options = _TYPES.get(kind, (kind.upper(), f"{kind}_param"))
    if name not in V1LayerParameter.LayerType.keys():  # noqa: SIM118 (no mapping)
        raise origin.at("type").error(f'there is no layer type "{kind}" in the format of 2013')
    layer.type = V1LayerParameter.LayerType.Value(name)
    for field, value in old.layer.ListFields():
        key = V0_NAMES.get(field.name, field.name.removeprefix("det_"))
        if key in _OF_THE_LAYER:
            _assign(layer, key, value)
        elif key in TRANSFORM_FIELDS:
            _assign(layer.transform_param, key, value)
        elif hasattr(getattr(layer, options, None), key):
            _assign(getattr(layer, options), key, value)
        elif key != "type":
            log.warning(origin.at(field.name).describe(f"a {kind} layer ignores {field.name}"))
    return layer


def _assign(message: Message, field: str, value: Any) -> None:
    listed = [value] if is_repeated(message, field) and isinstance(value, int) else value
    message.MergeFrom(type(message)(**{field: listed}))
