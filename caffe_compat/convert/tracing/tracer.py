"""Running a module, and converting each of torch's functions that it applies to its input.

Modules, functions and methods all arrive here as the same few functions. Whatever does not depend
on the input is simply computed, and sizes and branches are those of the example.
"""

import inspect
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.node import map_aggregate
from torch.overrides import TorchFunctionMode

from ...errors import printable
from ...proto.origin import suggestion
from ..target import Obstacle, Target
from .builder import OPERATIONS, Blob, Builder, Unsupported

# These return no tensor, and yet take the values out of the trace's sight.
_ESCAPES = {
    *("__array__", "__bool__", "__float__", "__index__", "__int__"),
    *("allclose", "equal", "item", "numpy", "tolist"),
}
# These take only the shape or type of a tensor.
_UNSEEN = {"dim", "shape", "size"}
_UNSEEN |= {"empty_like", "full_like", "ones_like", "zeros_like"}
_UNSEEN |= {"new_empty", "new_full", "new_ones", "new_tensor", "new_zeros"}
_SYNONYMS = {"axis": "dim", "keepdims": "keepdim"}


def tensors_in(structure: Any) -> list[Tensor]:
    """Those in any nest of tuples, lists and dicts, in order."""
    leaves: list[Any] = []
    map_aggregate(structure, leaves.append)
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]


class Scope(nn.Module):
    """A part of a graph, as a module. The tracer names layers and faults by the one that runs."""

    def __init__(self, kind: str) -> None:
        super().__init__()
        self.kind = printable(kind)

    def _get_name(self) -> str:
        return self.kind

    def forward(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)


class _Finished(BaseException):
    """All the outputs that were named are there, so the rest of the module need not run."""


class Tracer(TorchFunctionMode):
    def __init__(
        self, module: nn.Module, follows: bool, target: Target, ends: Sequence[str] = ()
    ) -> None:
        """`ends` name the submodules or layers whose first results are wanted, if not its own."""
        super().__init__()
        self.module, self.net = module, Builder(follows, target)
        self.computes = True  # if not, the values are of no interest, and convolutions give zeros
        self.escapes: list[tuple[str, Obstacle]] = []  # which all that follows may depend on
        self._ends, self._found = ends, dict[str, tuple[Blob, Tensor]]()
        self._paths = {part: path for path, part in module.named_modules()}
        self._running: list[nn.Module] = []
        self._blobs: dict[Tensor, tuple[Blob, int]] = {}  # each with the tensor's version
        self._last_written: dict[int, Tensor] = {}  # in place, by the address of its storage

    def run(
        self, inputs: dict[str, Tensor], fixed: Collection[tuple[int, int]] = ()
    ) -> list[tuple[Blob, Tensor]]:
        """Convert one pass, and return its outputs, each with its blob.

        `fixed` are inputs and axes.
        """
        blobs = []
        for name, tensor in inputs.items():
            self.net.begin(name)
            shape, options = tuple(tensor.shape), {"shape": [{"dim": tensor.shape}]}
            blobs.append(self.net.add("Input", shape=shape, input_param=options))
        for i, (tensor, blob) in enumerate(zip(inputs.values(), blobs, strict=True)):
            self._record(tensor, self.net.fix(blob, sorted(k for j, k in fixed if j == i)))
        with ExitStack() as stack, suppress(_Finished):
            for part in self._paths:
                stack.enter_context(part.register_forward_pre_hook(self._enter))
                stack.enter_context(part.register_forward_hook(self._leave))
            stack.enter_context(self)
            outputs = tensors_in(self.module(*inputs.values()))
        if self._ends:
            return [self._end(name) for name in self._ends]
        if not outputs or any(output not in self._blobs for output in outputs):
            raise Unsupported("it must return tensors that come from its input")
        self.net.begin("output", "an output")
        return [(self._blob(output), output) for output in outputs]

    def _end(self, name: str) -> tuple[Blob, Tensor]:
        if name not in self._found:
            known = {*self._paths.values(), *(x.name for x in self.net.layers)} - {name}
            cause = f'no submodule or layer "{printable(name)}" makes one tensor of the input'
            raise Unsupported(cause + suggestion(name, known))
        return self._found[name]

    def _enter(self, part: nn.Module, _: Any) -> None:
        self._running.append(part)

    def _leave(self, part: nn.Module, _: Any, result: Any) -> None:
        self._running.pop()
        if self._paths[part] in self._ends and len(tensors := tensors_in(result)) == 1:
            self._reach(self._paths[part], tensors[0])

    def _reach(self, name: str, tensor: Tensor) -> None:
        if name not in self._found and tensor in self._blobs:
            with torch._C.DisableTorchFunction():
                self._found[name] = self._blob(tensor), tensor.clone()
        if self._found.keys() == set(self._ends):
            raise _Finished

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        # A property, such as x.T, arrives as the __get__ of its descriptor.
        name = (func.__self__ if func.__name__ == "__get__" else func).__name__.strip("_")
        tensors = tensors_in((args, kwargs))
        read = tensors[:1] if name == "to" or name.endswith("_as") else tensors
        if name in _UNSEEN or not any(tensor in self._blobs for tensor in read):
            return func(*args, **kwargs)
        if func.__name__ in _ESCAPES:
            self.escapes.append((self._where(), Obstacle(f"{name} (values taken out of a tensor)")))
            return func(*args, **kwargs)
        return self._convert(func, name, args, kwargs)

    def _convert(
        self, func: Callable[..., Any], name: str, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        self.net.begin(self._layer_name(name), self._where())
        tensors = tensors_in((args, kwargs))
        first, traced = tensors[0], [x for x in tensors if x in self._blobs]
        # A constant is about to be overwritten by `total += x`.
        saved = first not in self._blobs and func.__name__.endswith("_")
        given = (first.clone(), *args[1:]) if saved else args
        operands: Any = map_aggregate((given, kwargs), self._operand)
        bottoms = [self._blobs[x][0] for x in traced]
        is_spared = not self.computes and name.startswith("conv") and len(args) > 1
        version = first._version
        result = _zeros_for(func, *args, **kwargs) if is_spared else func(*args, **kwargs)
        if is_written := first._version != version:
            self._last_written[first.untyped_storage().data_ptr()] = first
        elif result is first:  # as from dropout, whose top the other readers must not get
            result = first.view_as(first)
        results, self.net.result = tensors_in(first if is_written else result), result
        # Only an operation that was refused gives anything but floats.
        is_sequel = any(not x.is_floating_point() for x in traced)
        try:
            tops = _call("" if is_sequel else name, self.net, *operands)
        except Unsupported as cause:
            what = "" if is_sequel else f"{name} {cause}".strip()
            tops = [self.net.refuse(what, *bottoms, shape=x.shape) for x in results]
        for tensor, top in zip(results, tops, strict=True):
            self._record(tensor, top)
            if top.name in self._ends and top.name not in self._paths.values():
                self._reach(top.name, tensor)
        return result

    def _record(self, tensor: Tensor, blob: Blob) -> None:
        self._blobs[tensor] = blob, tensor._version

    def _operand(self, value: Any) -> Any:
        return self._blob(value) if isinstance(value, Tensor) and value in self._blobs else value

    def _blob(self, tensor: Tensor) -> Blob:
        blob, version = self._blobs[tensor]
        if version == tensor._version:
            return blob
        view = self._last_written.get(tensor.untyped_storage().data_ptr(), tensor)
        whole = view.numel() == tensor.numel() and view.data_ptr() == tensor.data_ptr()
        in_order = view.is_set_to(tensor) or (view.is_contiguous() and tensor.is_contiguous())
        if view is not tensor and whole and in_order:
            blob = self.net.reshape(self._blob(view), blob.shape)
        else:
            cause = "a tensor that was partly overwritten through a view"
            blob = self.net.refuse(cause, blob, shape=blob.shape)
        self._record(tensor, blob)
        return blob

    def _layer_name(self, operation: str) -> str:
        module = self._running[-1]
        path = self._paths[module]
        is_layer = type(module).__module__.startswith("torch.nn") or not list(module.children())
        return path if path and is_layer else f"{path}.{operation}".lstrip(".")

    def _where(self) -> str:
        module = self._running[-1]
        path = self._paths[module]
        return f'"{path}" ({module._get_name()})' if path else "its forward"


def _zeros_for(convolve: Any, x: Tensor, weight: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """An empty batch shows the shape of a convolution's result, at no cost."""
    if x.ndim != weight.ndim:
        return convolve(x, weight, *args, **kwargs)
    return x.new_zeros(len(x), *convolve(x[:0], weight, *args, **kwargs).shape[1:])


def _call(name: str, net: Builder, given: Sequence[Any], named: Any) -> Sequence[Blob]:
    if not (convert := OPERATIONS.get(name)):
        raise Unsupported
    named = {_SYNONYMS.get(key, key): value for key, value in named.items()}
    if not given:  # torch calls it input or tensors
        given = [named.pop("input" if "input" in named else next(iter(named)))]
    try:
        arguments = inspect.signature(convert).bind(net, *given, **named)
    except TypeError as error:
        raise Unsupported(f"with these arguments ({error})") from None
    tops = convert(*arguments.args, **arguments.kwargs)
    return [tops] if isinstance(tops, Blob) else tops
