"""What a file is, by its name."""

import re
from enum import Enum
from pathlib import Path

from ..errors import CaffeError
from ..files import read_bytes
from ..proto.origin import suggestion

TORCHVISION, TIMM = CLASSIFIERS = "torchvision:", "timm:"


class Kind(Enum):
    """Each with its extensions."""

    TEXT = (".prototxt", ".pbtxt", ".json", ".yaml", ".yml")
    WEIGHTS = (".caffemodel", ".h5", ".hdf5", ".safetensors", ".pt", ".pth", ".npz")
    MEAN = (".binaryproto", ".npy")
    EXPORT = (".py", ".onnx")
    LOG = (".log", ".gz", ".bz2", ".xz")
    PROGRAM = (".pt2",)
    CLASSIFIER = ()


_KINDS = {extension: kind for kind in Kind for extension in kind.value}
_ONLY_READ = Kind.LOG, Kind.PROGRAM
_TARGETS = {extension: kind for extension, kind in _KINDS.items() if kind not in _ONLY_READ}
# Outside a prototxt's strings and comments: the start of a line of glog's, or that of a solver.
_LOG_LINE = re.compile(rb'(?m)^[^#"\n]*?(?:[IWEF]\d{4,8} \d\d:\d\d:|Initializing solver from)')


def is_onnx(name: str) -> bool:
    return name.lower().endswith(".onnx")


def is_foreign(name: str) -> bool:
    """Whether it is a model that is lowered to Caffe's layers."""
    return name.startswith(CLASSIFIERS) or name.lower().endswith((".onnx", ".pt2"))


def target_kind(path: Path) -> Kind:
    if kind := _TARGETS.get(path.suffix.lower()):
        return kind
    hint = suggestion(path.suffix, _TARGETS) or f"; use one of {', '.join(_TARGETS)}"
    raise CaffeError(f"{path}: its extension names no format{hint}")


def source_kind(name: str, target: Kind) -> Kind:
    """People name prototxts and caffemodels in many ways, .pt among them, so the content counts."""
    if name.startswith(CLASSIFIERS):
        return Kind.CLASSIFIER
    extension, binary = Path(name).suffix.lower(), b"\0" in read_bytes(name, 4096)
    kind = _KINDS.get(extension) if extension != ".pt" else None
    if kind is Kind.EXPORT and not is_onnx(name):
        hint = "from_torch converts a PyTorch module"
        raise CaffeError(f"{name}: {extension} files can be written, but not read; {hint}")
    if name.removesuffix(".h5").endswith(".solverstate"):
        raise CaffeError(f"{name}: a solverstate holds no weights; convert its caffemodel")
    if not kind and _LOG_LINE.search(read_bytes(name, 2**20)):
        return Kind.LOG
    if kind or not binary:
        return kind or Kind.TEXT
    return Kind.MEAN if target is Kind.MEAN else Kind.WEIGHTS
