"""Makes `import caffe` give caffe_compat, unless there is a real Caffe to import.

An installed `caffe` package would overwrite a real one's files, and lose to the unbuilt source in
a checkout of Caffe. So caffe_compat.pth imports this as Python starts, and it loads nothing more
until a program asks for `caffe`.
"""

import os
import sys


class CaffeFinder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name != "caffe":
            return None
        from importlib.machinery import ModuleSpec

        finders = (x for x in sys.meta_path if x is not self and hasattr(x, "find_spec"))
        specs = (finder.find_spec(name, None) for finder in finders)
        other = None if os.environ.get("CAFFE_COMPAT_FIRST") else next(filter(None, specs), None)
        is_module = other and other.loader  # a mere folder named caffe has no loader
        if is_module and not _is_unbuilt(other.submodule_search_locations or []):
            return other
        return ModuleSpec(name, self, is_package=True)

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: object) -> None:
        from caffe_compat.alias import answer_to_caffe

        answer_to_caffe()


def _is_unbuilt(folders: list[str]) -> bool:
    """Whether this is pycaffe's source, with no extension compiled from it."""
    from importlib.machinery import PathFinder
    from pathlib import Path

    has_source = any(Path(folder, "_caffe.cpp").exists() for folder in folders)
    return has_source and not PathFinder.find_spec("_caffe", folders)


sys.meta_path.insert(0, CaffeFinder())
