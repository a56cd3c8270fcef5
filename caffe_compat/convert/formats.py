"""What a file is, by its name."""

from enum import Enum
from pathlib import Path

from ..errors import CaffeError
from ..files import read_bytes
from ..proto.origin import suggestion

TORCHVISION = "torchvision:"


class Kind(Enum):
    """Each with its extensions."""

    TEXT = (".prototxt", ".pbtxt", ".json", ".yaml", ".yml")
    WEIGHTS = (".caffemodel", ".h5", ".hdf5", ".safetensors", ".pt", ".pth", ".npz")
    MEAN = (".binaryproto", ".npy")
    EXPORT = (".py", ".onnx")
    TORCHVISION = ()


_KINDS = {extension: kind for kind in Kind for extension in kind.value}


def target_kind(path: Path) -> Kind:
    if kind := _KINDS.get(path.suffix.lower()):
        return kind
    hint = suggestion(path.suffix, _KINDS) or f"; use one of {', '.join(_KINDS)}"
    raise CaffeError(f"{path}: its extension names no format{hint}")


def source_kind(name: str, target: Kind) -> Kind:
    """People name prototxts and caffemodels in many ways, .pt among them, so the content counts."""
    if name.startswith(TORCHVISION):
        return Kind.TORCHVISION
    extension, binary = Path(name).suffix.lower(), b"\0" in read_bytes(name, 4096)
    kind = _KINDS.get(extension) if extension != ".pt" else None
    if kind is Kind.EXPORT:
        hint = "from_torch converts a PyTorch module"
        raise CaffeError(f"{name}: {extension} files can be written, but not read; {hint}")
    if name.removesuffix(".h5").endswith(".solverstate"):
        raise CaffeError(f"{name}: a solverstate holds no weights; convert its caffemodel")
    if kind or not binary:
        return kind or Kind.TEXT
    return Kind.MEAN if target is Kind.MEAN else Kind.WEIGHTS
