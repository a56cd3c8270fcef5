"""Whether a user's module can be part of a CUDA graph, which repeats only what the device did.

The module is run on the meta device, forward and backward. Any doubt counts against it.
"""

import dis
import gc
import io
import pickle
import sys
from collections.abc import Iterator, Sequence
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ..proto.binary import Shape

_LIBRARIES = "torch", "torchvision", "math", "operator", "functools", "typing", "caffe_compat"
_CONSTANTS = bool, int, float, str, type(None), torch.dtype
_IMPURE_BUILTINS = "print", "open", "input", "setattr", "eval", "exec", "globals", "__import__"
_IMPURE_STEPS = "STORE_GLOBAL", "IMPORT_NAME"


def can_replay(module: nn.Module, shapes: Sequence[Shape]) -> bool:
    """This moves the module to the meta device, so it must be given a copy."""
    functions: dict[CodeType, FrameType] = {}
    previous = sys.getprofile()
    try:
        bottoms = [torch.zeros(shape, device="meta", requires_grad=True) for shape in shapes]
        before = _host_state(module.to("meta"))
        with torch.enable_grad(), _OnlyMeta():
            inputs = [x.clone() for x in bottoms]
            sys.setprofile(lambda frame, *_: functions.setdefault(frame.f_code, frame))
            try:
                tops = tree_leaves(module(*inputs))
                for top in (top for top in tops if top.requires_grad):
                    top.sum().backward(retain_graph=True)
            finally:
                sys.setprofile(previous)
        is_unchanged = _host_state(module) == before
    except Exception:  # reading a meta tensor's values fails in many ways
        return False
    return is_unchanged and all(_is_pure(x) for x in functions.values() if _is_users(x))


class _OnlyMeta(TorchDispatchMode):
    """Refuses a tensor on the host, whose values a graph would freeze."""

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **kwargs or {})
        leaves = tree_leaves((args, kwargs, result))
        if any(isinstance(x, Tensor) and not x.is_meta for x in leaves):
            raise RuntimeError("it uses a tensor on the host")
        return result


class _ByIdentity(pickle.Pickler):
    def persistent_id(self, item: Any) -> int | None:
        return id(item) if isinstance(item, Tensor | type | FunctionType | nn.Module) else None


def _host_state(module: nn.Module) -> bytes:
    """Its attributes and its classes', such as a counter of calls or a generator."""
    state = []
    for each in module.modules():
        shared = {k: v for k, v in vars(type(each)).items() if not hasattr(v, "__get__")}
        state += [vars(each), {k: v for k, v in shared.items() if not k.startswith("__")}]
    pickler = _ByIdentity(stream := io.BytesIO())
    pickler.fast = True  # equal values must give equal bytes, whichever of them are one object
    pickler.dump(state)
    return stream.getvalue()


def _is_users(frame: FrameType) -> bool:
    """Whether it runs the module's code, or code that this calls, rather than a library's."""
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    if package in _LIBRARIES or (package in sys.stdlib_module_names and package != "__main__"):
        return False
    caller = frame.f_back  # the collector, and torch's meta kernels, call others' code too
    while caller and caller.f_code.co_name != "__torch_dispatch__":
        caller = caller.f_back
    is_collecting = any(getattr(x, "__code__", None) is frame.f_code for x in gc.callbacks)
    return not caller and not is_collecting


def _is_pure(frame: FrameType) -> bool:
    """Whether the function reaches nothing that may change, on any of its branches."""
    code = frame.f_code
    outer = [frame.f_locals.get(name) for name in code.co_freevars]
    for step in _steps(code):
        kind, name = step.opname, step.argval
        if kind in _IMPURE_STEPS or (kind == "STORE_DEREF" and name in code.co_freevars):
            return False
        if kind == "LOAD_GLOBAL" and (
            name in _IMPURE_BUILTINS or not _is_constant(frame.f_globals.get(name))
        ):
            return False
    return all(isinstance(x, Tensor | nn.Module) or _is_constant(x) for x in outer)


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        yield from _steps(inner) if isinstance(inner, CodeType) else ()


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    if isinstance(value, _CONSTANTS):
        return True
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    package = str(name).partition(".")[0]
    # A user's own function is judged when it runs.
    is_users = isinstance(value, FunctionType | type) and package not in sys.stdlib_module_names
    return (package in _LIBRARIES and not isinstance(value, Tensor)) or is_users
