"""Making `caffe` and its submodules other names for this package and its own."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import caffe_compat


class _Submodules:
    """The finder and loader of `caffe.X`. Without it, Python would run our modules again."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, inner = name.partition(".")
        if package != "caffe" or sys.modules.get("caffe") is not caffe_compat:
            return None
        if not sys.modules[name.rpartition(".")[0]].__name__.startswith("caffe_compat"):
            return None  # within a fork's own package
        ours = "caffe_compat" + caffe_compat._MODULES.get(inner, f".{inner}")
        loader: Any = self
        if find_spec(ours):
            return ModuleSpec(name, loader, loader_state=ours)
        # What a fork adds, such as SSD's model_libs, comes from its source on Python's path.
        folders = [str(Path(entry, *name.split(".")[:-1]).absolute()) for entry in sys.path]
        return PathFinder.find_spec(name, folders)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        sys.modules[module.__name__] = import_module(module.__spec__.loader_state)


_SUBMODULES = _Submodules()


def answer_to_caffe() -> None:
    """From now on `import caffe` gives this package, even if a real Caffe is there."""
    if sys.modules.get("caffe") is not caffe_compat:
        for name in [name for name in sys.modules if name.startswith("caffe.")]:
            del sys.modules[name]
        sys.modules["caffe"] = caffe_compat
    if _SUBMODULES not in sys.meta_path:
        sys.meta_path.insert(0, _SUBMODULES)
