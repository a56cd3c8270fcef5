"""Caffe's Python API, as a view over the rest of the package.

This module is both `caffe.pycaffe` and `caffe._caffe`. Its names are imported on first use.
"""

from importlib import import_module
from typing import Any

__version__ = "1.0.0"  # the Caffe that scripts take this for

_NAMES = {
    ".classifier": "Classifier",
    ".detector": "Detector",
    ".nccl": "NCCL",
    ".net": "Net",
    ".net_spec": "NetSpec params to_proto",
    ".notebook": "summary",
    ".session": """Layer Timer has_nccl init_log layer_type_list log set_device
        set_logging_disabled set_mode_cpu set_mode_gpu set_multiprocess set_random_seed
        set_solver_count set_solver_rank solver_count solver_rank""",
    ".solver": """AdaDeltaSolver AdaGradSolver AdamSolver NesterovSolver RMSPropSolver SGDSolver
        Solver get_solver""",
    ".vectors": "Blob BlobVec BoolVec DtypeVec IntVec LayerVec NetVec RawBlobVec StringVec",
}
HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}


def __getattr__(name: str) -> Any:
    if name in HOMES:
        return getattr(import_module(HOMES[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(HOMES)
