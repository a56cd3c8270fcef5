"""Old ways of writing a net or a solver, brought up to date as Caffe does on reading a file."""

from .origin import Origin
from .schema import (
    ADDED,
    CAFFE_LAYER_TYPES,
    LayerParameter,
    NetParameter,
    SolverParameter,
    V1LayerParameter,
    enum_name,
)
from .upgrade_v0 import TRANSFORM_FIELDS, upgrade_v0

_V1_TYPES = {name.replace("With", "").upper(): name for name in CAFFE_LAYER_TYPES}
V1_PARAM_SPECS = {
    "param": "name",
    "blob_share_mode": "share_mode",
    "blobs_lr": "lr_mult",
    "weight_decay": "decay_mult",
}
_SOLVER_TYPES = ("SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam")


def upgrade_net(net: NetParameter, origin: Origin) -> list[Origin]:
    """Upgrade in place, and return where each of the resulting layers was written."""
    if net.layers and net.layer:
        raise origin.at("layers").error("a net cannot mix `layers` (the old form) with `layer`")
    keyword = "layers" if net.layers else "layer"
    origins = [origin.at(keyword, i) for i in range(len(getattr(net, keyword)))]
    if any(old.HasField("layer") for old in net.layers):
        origins = upgrade_v0(net, origins)
    net.layer.extend(map(_from_v1, net.layers))
    net.ClearField("layers")
    if net.input and (net.input_shape or net.input_dim):
        net.layer.insert(0, _input_layer(net, origin))
        origins.insert(0, origin.at("input"))
    for field in ("input", "input_shape", "input_dim"):
        net.ClearField(field)
    for layer in net.layer:
        if layer.type == "BatchNorm" and len(layer.param) == 3:
            for spec in layer.param:
                spec.lr_mult = spec.decay_mult = 0
    return origins


def upgrade_solver(solver: SolverParameter, origin: Origin) -> None:
    if solver.HasField("solver_type"):
        if solver.HasField("type"):
            raise origin.at("solver_type").error("give `type` or the old `solver_type`, not both")
        solver.type = _SOLVER_TYPES[solver.solver_type]
        solver.ClearField("solver_type")


def _from_v1(old: V1LayerParameter) -> LayerParameter:
    moved = {"type", *V1_PARAM_SPECS}
    layer = LayerParameter(**{f.name: v for f, v in old.ListFields() if f.name not in moved})
    name = enum_name(old, "type")
    layer.type = ADDED.old_types.get(name) or _V1_TYPES.get(name.replace("_", ""), "")
    for old_field, field in V1_PARAM_SPECS.items():
        for i, value in enumerate(getattr(old, old_field)):
            setattr(layer.param[i] if i < len(layer.param) else layer.param.add(), field, value)
    for options in (layer.data_param, layer.image_data_param, layer.window_data_param):
        for field in filter(options.HasField, TRANSFORM_FIELDS):
            setattr(layer.transform_param, field, getattr(options, field))
            options.ClearField(field)
    return layer


def _input_layer(net: NetParameter, origin: Origin) -> LayerParameter:
    layer = LayerParameter(name="input", type="Input", top=net.input)
    of_clips = any(each.type.endswith("3D") for each in net.layer)  # C3D 1.0's have five axes
    axes = 5 if of_clips and len(net.input_dim) == 5 * len(net.input) else 4
    if len(net.input_shape) == len(net.input):
        layer.input_param.shape.extend(net.input_shape)
    elif not net.input_shape and len(net.input_dim) == axes * len(net.input):
        for i in range(len(net.input)):
            layer.input_param.shape.add(dim=net.input_dim[axes * i : axes * (i + 1)])
    else:
        raise origin.at("input").error("each `input` needs one input_shape, or four input_dim")
    return layer
