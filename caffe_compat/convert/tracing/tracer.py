"""Running a module, and converting each of torch's functions that it applies to its input.

Modules, functions and methods all arrive here as the same few functions. Whatever does not depend
on the input is simply computed, and sizes and branches are those of the example.
"""

import inspect
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from typing import Any

from torch import Tensor, nn
from torch.fx.node import map_aggregate
from torch.overrides import TorchFunctionMode

from .builder import OPERATIONS, Blob, Builder, Unsupported, require

# These return no tensor, and yet take the values out of the trace's sight.
_ESCAPES = {
    *("__array__", "__bool__", "__float__", "__index__", "__int__", "__setitem__"),
    *("allclose", "equal", "item", "numpy", "tolist"),
}
# These take only the shape or type of a tensor.
_MAKERS = {"empty_like", "full_like", "ones_like", "zeros_like"}
_MAKERS |= {"new_empty", "new_full", "new_ones", "new_tensor", "new_zeros"}
_SYNONYMS = {"axis": "dim", "keepdims": "keepdim"}


def tensors_in(structure: Any) -> list[Tensor]:
    """Those in any nest of tuples, lists and dicts, in order."""
    leaves: list[Any] = []
    map_aggregate(structure, leaves.append)
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]


class Tracer(TorchFunctionMode):
    def __init__(self, module: nn.Module, follows: bool) -> None:
        super().__init__()
        self.module, self.net = module, Builder(follows)
        self._paths = {part: path for path, part in module.named_modules()}
        self._running: list[nn.Module] = []
        self._blobs: dict[Tensor, tuple[Blob | None, int]] = {}  # each with the tensor's version
        self._last_written: dict[int, Tensor] = {}  # in place, by the address of its storage

    def run(self, inputs: dict[str, Tensor], fixed: Collection[tuple[int, int]]) -> list[Blob]:
        """Convert one pass, and return the blobs of its outputs. `fixed` are inputs and axes."""
        blobs = []
        for name, tensor in inputs.items():
            self.net.begin(name)
            shape, options = tuple(tensor.shape), {"shape": [{"dim": tensor.shape}]}
            blobs.append(self.net.add("Input", shape=shape, input_param=options))
        for i, (tensor, blob) in enumerate(zip(inputs.values(), blobs, strict=True)):
            self._record(tensor, self.net.fix(blob, sorted(k for j, k in fixed if j == i)))
        with ExitStack() as stack:
            for part in self._paths:
                stack.enter_context(part.register_forward_pre_hook(self._enter))
                stack.enter_context(part.register_forward_hook(self._leave))
            stack.enter_context(self)
            outputs = tensors_in(self.module(*inputs.values()))
        if not outputs or any(output not in self._blobs for output in outputs):
            raise Unsupported("it must return tensors that come from its input")
        self.net.begin("output")
        try:
            return [self._blob(output) for output in outputs]
        except Unsupported as cause:
            raise Unsupported(f"it has no counterpart in Caffe: an output {cause}") from None

    def _enter(self, part: nn.Module, _: Any) -> None:
        self._running.append(part)

    def _leave(self, *_: Any) -> None:
        self._running.pop()

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        # A property, such as x.T, arrives as the __get__ of its descriptor.
        name = (func.__self__ if func.__name__ == "__get__" else func).__name__.strip("_")
        tensors = tensors_in((args, kwargs))
        read = tensors[:1] if name == "to" or name.endswith("_as") else tensors
        if name in _MAKERS or not any(tensor in self._blobs for tensor in read):
            return func(*args, **kwargs)
        try:
            return self._convert(func, name, args, kwargs)
        except Unsupported as cause:
            what = f"{name} {cause}".strip()
            raise Unsupported(f"{self._where()} has no counterpart in Caffe: {what}") from None

    def _convert(
        self, func: Callable[..., Any], name: str, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        require(func.__name__ not in _ESCAPES, "(values taken out of a tensor, or put into one)")
        if name not in OPERATIONS:
            result = func(*args, **kwargs)
            require(not tensors_in(result), "")  # a size, say, does no harm
            return result
        self.net.begin(self._layer_name(name))
        first = tensors_in((args, kwargs))[0]
        # A constant is about to be overwritten by `total += x`.
        saved = first not in self._blobs and func.__name__.endswith("_")
        given = (first.clone(), *args[1:]) if saved else args
        operands: Any = map_aggregate((given, kwargs), self._operand)
        version, result = first._version, func(*args, **kwargs)
        if first._version != version:
            self._last_written[first.untyped_storage().data_ptr()] = first
        elif result is first:  # as from dropout, whose top the other readers must not get
            result = first.view_as(first)
        self.net.result = result
        tops = _call(OPERATIONS[name], self.net, *operands)
        tops = [tops] if isinstance(tops, Blob) else tops
        for tensor, top in zip(tensors_in(result), tops, strict=True):
            self._record(tensor, top)
        return result

    def _record(self, tensor: Tensor, blob: Blob | None) -> None:
        self._blobs[tensor] = blob, tensor._version

    def _operand(self, value: Any) -> Any:
        return self._blob(value) if isinstance(value, Tensor) and value in self._blobs else value

    def _blob(self, tensor: Tensor) -> Blob:
        blob, version = self._blobs[tensor]
        if blob is None:
            raise Unsupported("of the indices of maxima")
        if version == tensor._version:
            return blob
        view = self._last_written.get(tensor.untyped_storage().data_ptr(), tensor)
        whole = view.numel() == tensor.numel() and view.data_ptr() == tensor.data_ptr()
        if view is tensor or not whole:
            raise Unsupported("of a tensor that was partly overwritten through a view")
        return self.net.reshape(self._blob(view), blob.shape)

    def _layer_name(self, operation: str) -> str:
        module = self._running[-1]
        path = self._paths[module]
        is_layer = type(module).__module__.startswith("torch.nn") or not list(module.children())
        return path if path and is_layer else f"{path}.{operation}".lstrip(".")

    def _where(self) -> str:
        module = self._running[-1]
        path = self._paths[module]
        return f'"{path}" ({module._get_name()})' if path else "its forward"


def _call(convert: Callable[..., Any], net: Builder, given: Sequence[Any], named: Any) -> Any:
    named = {_SYNONYMS.get(key, key): value for key, value in named.items()}
    if not given:  # torch calls it input or tensors
        given = [named.pop("input" if "input" in named else next(iter(named)))]
    try:
        arguments = inspect.signature(convert).bind(net, *given, **named)
    except TypeError as error:
        raise Unsupported(f"with these arguments ({error})") from None
    return convert(*arguments.args, **arguments.kwargs)
