"""The changes that a leap-out makes to a net's definition."""

from ..graph.graph import Graph
from ..layers.neuron import Dropout, ReLU, Sigmoid
from ..layers.pooling import Pooling
from ..proto.definitions import LayerDefinition, NetDefinition
from ..proto.schema import ConvolutionParameter, InnerProductParameter, LayerParameter

WIDENABLE = ("Convolution", "Deconvolution", "InnerProduct")


def width_options(param: LayerParameter) -> ConvolutionParameter | InnerProductParameter:
    return param.inner_product_param if param.type == "InnerProduct" else param.convolution_param


def inserted_name(after: str) -> str:
    return f"{after}_leap"


def widen(definitions: list[NetDefinition], name: str, width: int) -> bool:
    """Set the width of every layer of this name, and say whether any grew."""
    grew = False
    for layer in (layer for net in definitions for layer in net.layers if layer.param.name == name):
        if layer.param.type not in WIDENABLE:
            raise layer.error(f"a {layer.param.type} has no width of its own to change")
        options = width_options(layer.param)
        if width < options.num_output:
            raise layer.error(f"it is {options.num_output} wide, and cannot narrow to {width}")
        grew |= width > options.num_output
        options.num_output = width
    return grew


def insert(definition: NetDefinition, net: Graph, after: str) -> None:
    """Add a 1x1 convolution, or an InnerProduct, behind a layer and the in-place layers on its top.

    A ReLU follows only if the blob cannot be negative, so that the pair can start as the identity.
    """
    anchor = next(layer for layer in net.sequence if layer.name == after)
    if len(anchor.param.top) != 1:
        raise anchor.error("a layer can be inserted only after one with a single top")
    blob, name = anchor.param.top[0], inserted_name(after)
    writers = [i for i, layer in enumerate(definition.layers) if blob in layer.param.top]
    if not writers:
        return
    value = net.last_values()[blob]
    shape = net.shapes[value]
    if len(shape) < 2:
        raise anchor.error("its top has no channels for an inserted layer to work on")
    if any(name in (layer.param.name, *layer.param.top) for layer in definition.layers):
        raise anchor.error(f'"{name}" already exists; insert after that layer instead')

    kind = "InnerProduct" if len(shape) == 2 else "Convolution"
    new = [LayerParameter(name=name, type=kind, bottom=[blob], top=[name])]
    options = width_options(new[0])
    options.num_output, options.weight_filler.type = shape[1], "xavier"
    if kind == "Convolution":
        new[0].convolution_param.kernel_size.append(1)
    if _never_negative(net, value):
        new.append(LayerParameter(name=f"{name}_relu", type="ReLU", bottom=[name], top=[name]))
    position = writers[-1] + 1
    for layer in definition.layers[position:]:
        layer.param.bottom[:] = [name if each == blob else each for each in layer.param.bottom]
    definition.layers[position:position] = [
        LayerDefinition(p, anchor.definition.origin) for p in new
    ]


def _never_negative(net: Graph, value: int) -> bool:
    node = net.producers[value]
    layer = node.layer
    if isinstance(layer, Dropout | Pooling) or layer.caffe_top_aliases_bottom:
        return _never_negative(net, node.bottoms[0])
    return isinstance(layer, Sigmoid) or (isinstance(layer, ReLU) and layer.slope <= 0)


def freeze(definition: NetDefinition, blob_counts: dict[str, int]) -> None:
    """Set lr_mult 0 on every blob of the named layers."""
    for layer in definition.layers:
        specs = layer.param.param
        for i in range(blob_counts.get(layer.param.name, 0)):
            (specs[i] if i < len(specs) else specs.add()).lr_mult = 0
