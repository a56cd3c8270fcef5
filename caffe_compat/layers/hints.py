"""What was probably meant by a layer type that does not exist."""

from collections.abc import Collection

from ..proto.homes import fork_of
from ..proto.origin import suggestion

# How other libraries' names for these begin.
_ALIASES = {
    "BatchNorm": ("batchnorm",),
    "Concat": ("concat",),
    "Convolution": ("conv1d", "conv2d", "conv3d"),
    "Eltwise": ("add", "sum", "elementwise"),
    "InnerProduct": ("dense", "fc", "fullyconnected", "linear"),
    "Pooling": ("averagepool", "avgpool", "maxpool"),
    "ReLU": ("leakyrelu",),
    "SoftmaxWithLoss": ("crossentropy",),
}


def type_hint(name: str, types: Collection[str]) -> str:
    """To append to a message."""
    if hint := fork_of(name) or suggestion(name, types):
        return hint
    word = name.lower().replace("_", "")
    meant = [kind for kind, aliases in _ALIASES.items() if word.startswith(aliases)]
    meant += [kind for kind in types if len(word) > 3 and kind.lower().startswith(word)]
    return f'; did you mean "{meant[0]}"?' if meant else "; a layer of your own needs --layers"
