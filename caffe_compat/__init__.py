"""Caffe on PyTorch. This package is pycaffe, and answers to `import caffe`."""

from importlib import import_module
from typing import Any

from . import proto, pycaffe
from .errors import CaffeError
from .proto.schema import TEST, TRAIN
from .pycaffe import __version__ as __version__

# Names are imported on first use: torch takes seconds, which the file commands should not pay.
_HOMES = {
    "from_torch": ".convert.from_torch",
    "register_layer": ".layers.custom",
    "to_torch": ".load",
} | {name: f".pycaffe{module}" for name, module in pycaffe.HOMES.items()}
_MODULES = {"_caffe": ".pycaffe", "layers": ".layers"} | {
    name: f".pycaffe.{name}"
    for name in ("classifier", "coord_map", "detector", "draw", "io", "net_spec")
}

# As in Caffe, `import *` leaves out `draw`, which would replace pylab's.
__all__ = ["TEST", "TRAIN", "CaffeError", "proto", "pycaffe"]
__all__ += [*_HOMES, *sorted(_MODULES.keys() - {"_caffe", "coord_map", "draw"})]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(_MODULES[name], __name__)
    if name in _HOMES:
        return getattr(import_module(_HOMES[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *_MODULES, "__version__"})
