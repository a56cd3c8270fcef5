"""Blocks of options, such as `pooling_param`, written in a layer whose type does not read them."""

from collections.abc import Iterator

from ..data.preprocessing import has_preprocessing
from ..errors import Diagnostic
from ..layers.base import layer_type
from ..proto.definitions import LayerDefinition
from ..proto.forks import ForkField
from ..proto.schema import CAFFE_LAYER_TYPES, LayerParameter

# For each type, the blocks that it reads besides the one named after it. The first is its main one.
_OTHER_BLOCKS = {
    "Data": "transform",
    "Deconvolution": "convolution",
    "HDF5Data": "transform",  # which it refuses itself
    "Im2col": "convolution",
    "ImageData": "transform",
    "InfogainLoss": "loss",
    "LSTM": "recurrent",
    "MemoryData": "transform",
    "RNN": "recurrent",
    "SigmoidCrossEntropyLoss": "loss",
    "SoftmaxWithLoss": "loss softmax",
    "WindowData": "transform data",
}
_BLOCKS = {
    name.removesuffix("_param").replace("_", ""): name
    for name in LayerParameter.DESCRIPTOR.fields_by_name
    if name.endswith("_param")
}
_READ = {
    kind: [_BLOCKS[x] for x in (kind.lower(), *_OTHER_BLOCKS.get(kind, "").split()) if x in _BLOCKS]
    for kind in CAFFE_LAYER_TYPES
}


def stray_blocks(layer: LayerDefinition) -> Iterator[tuple[str, str]]:
    """Each block that sets something and is ignored, as in Caffe, with a sentence saying so."""
    kind = layer.param.type
    for field, options in layer.param.ListFields() if kind in _READ else ():
        block = field.name
        is_read = block in _READ[kind] or ForkField((block,)).is_honoured_by(layer_type(layer))
        is_read |= block == "python_param" and has_preprocessing(layer.param)
        if block in _BLOCKS.values() and not is_read and options.ListFields():
            fix = f"it reads {_READ[kind][0]}" if _READ[kind] else "it has no options"
            yield block, f"{kind} ignores {block}: {fix}"


def with_stray_blocks(fault: Diagnostic, layer: LayerDefinition) -> Diagnostic:
    """An option that seems to be missing may have been written in another type's block."""
    return fault.hinting(*(f". {sentence}" for _, sentence in stray_blocks(layer)))
