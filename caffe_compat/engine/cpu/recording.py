"""The CPU's counterpart of a CUDA graph: a step's calls into torch, replayed as one flat function.

A replay runs the same kernels on the same values, so it gives the same bits. What it leaves out is
the layers' Python, autograd, and every view that no kernel reads.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _get_current_dispatch_mode,
    _pop_mode_temporarily,
)

from ...graph.net import Net
from ...layers.base import Layer
from ...layers.custom import Custom
from ..engine import Engine
from .script import Call, Layout, Memory, Operand, compile_calls

_T = TypeVar("_T")

WARM_UP_CALLS = 16  # a shorter run would not win back the time of recording
_COPIED_BYTES_PER_CALL = 1 << 14  # copying more would cost what leaving out the Python saves

aten = torch.ops.aten


def suits_recording(net: Net, engine: Engine) -> bool:
    """Only this package's layers are known to keep their state in tensors."""
    return engine.tuned and not engine.on_gpu and all(map(is_replayable, net.sequence))


def is_replayable(layer: Layer) -> bool:
    is_ours = type(layer).__module__.startswith("caffe_compat.") and not isinstance(layer, Custom)
    return is_ours and layer.replayable


class Recorded(Generic[_T]):
    """A function of tensors alone, replayed once two runs in a row have made the same calls.

    Every call does the work exactly once. Replays return the same tensors, refilled, and put back
    into `notes` those that the function left there.
    """

    def __init__(self, function: Callable[[], _T], notes: dict[Any, Any]) -> None:
        self._function, self._notes = function, notes
        self._enabled, self._calls = True, 0
        self._first: list[Call] | None = None
        self._recorded: tuple[Callable[[], None], _T, dict[Any, Any]] | None = None

    @property
    def replays(self) -> bool:
        return self._recorded is not None

    def __call__(self, replayable: bool = True) -> _T:
        # The caller's autocast would reach the replayed calls, where the function turns it off.
        if not (self._enabled and replayable) or torch.is_autocast_enabled("cpu"):
            self._recorded = None
            return self._function()
        if self._recorded is None:
            self._calls += 1
            return self._function() if self._calls <= WARM_UP_CALLS else self._record()
        replay, result, notes = self._recorded
        with torch._C._InferenceMode(True):  # the public one costs as much as three calls
            replay()
        self._notes.update(notes)
        return result

    def _record(self) -> _T:
        self._notes.clear()
        with _Recorder() as recorder, _HostReads(recorder):
            result = self._function()
        first, calls, kept = self._first, recorder.calls, recorder.survivors()
        copied = sum(tensor.nbytes for tensor in kept.values())
        pays = copied <= _COPIED_BYTES_PER_CALL * len(calls)
        self._enabled = recorder.is_whole and pays and first in (None, calls)
        self._first = calls if self._enabled and first is None else None
        if self._enabled and first is not None:
            self._recorded = compile_calls(calls, kept), result, self._notes.copy()
        return result


def on_host(work: Callable[..., Any], *args: Any) -> Any:
    """Do work that a replay must do as Python again. Any tensor that it returns must be new."""
    mode = _get_current_dispatch_mode()
    return mode.call_python(work, args) if isinstance(mode, _Recorder) else work(*args)


class _Mode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it would import it, which takes a second


class _Recorder(_Mode):
    """Notes each call that computes. It holds on to no tensor that the calls make."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.is_whole = True  # false once values have passed between torch and the host
        self._made = WeakKeyDictionary[UntypedStorage, Memory]()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = kwargs or {}
        if not self.is_whole:
            return op(*args, **options)
        result = op(*args, **options)
        results = result if isinstance(result, tuple | list) else [result]
        if _involves_host(op, args, results):
            self.is_whole = False
            return result
        known = {x.untyped_storage() for x in _tensors([*args, *options.values()])}
        made = tuple(self._note_result(x, i, known) for i, x in enumerate(results))
        if any(made) or (op._schema.is_mutable and torch.Tag.inplace_view not in op.tags):
            function = self._binding(op, args, options)
            call = Call(op.name(), function, *self._operands(args, options))
            call.results, call.unpacks = made, results is result
            self.calls.append(call)
        return result

    def call_python(self, work: Callable[..., Tensor | None], args: Sequence[Any]) -> Tensor | None:
        with _pop_mode_temporarily():
            result = work(*args)
        call = Call(work.__qualname__, work, *self._operands(args, {}))
        call.results = (self._note_result(result, 0, set()),)
        self.calls.append(call)
        return result

    def survivors(self) -> dict[Memory, Tensor]:
        """The results that something still holds."""
        return {memory: memory.layout.over(storage) for storage, memory in self._made.items()}

    def _note_result(self, x: Tensor | None, i: int, known: set[UntypedStorage]) -> Memory | None:
        if x is None or (storage := x.untyped_storage()) in known:
            return None
        known.add(storage)
        self._made[storage] = memory = Memory(len(self.calls), i, Layout.of(x))
        return memory

    def _binding(self, op: Any, args: Any, options: dict[str, Any]) -> Callable[..., Any]:
        """A function of torch's that makes this very call, in half the time that `op` takes."""
        for owner in torch._C.TensorBase, torch._C._VariableFunctions, torch._C._nn:
            try:
                with suppress(AttributeError, TypeError, RuntimeError), _Probe():
                    (function := getattr(owner, op.overloadpacket.__name__))(*args, **options)
            except _ReachedError as reached:
                other, *given = reached.args
                if other is op and self._operands(*given) == self._operands(args, options):
                    return function
        return op._op

    def _operands(self, args: Sequence[Any], options: dict[str, Any]) -> tuple[Any, Any]:
        return self._operand(args), {name: self._operand(x) for name, x in options.items()}

    def _operand(self, x: Any) -> Any:
        if isinstance(x, Tensor):
            storage = x.untyped_storage()
            return Operand(self._made.get(storage, storage), Layout.of(x))
        return list(map(self._operand, x)) if type(x) in (list, tuple) else x


class _HostReads(TorchFunctionMode):
    """Tells a recorder of the ways to read a tensor that make no call which it could see."""

    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        reads = function in (Tensor.tolist, Tensor.numpy, Tensor.__array__)
        if reads and _get_current_dispatch_mode() is self._recorder:  # so not within `on_host`
            self._recorder.is_whole = False
        return function(*args, **kwargs or {})


def _tensors(items: Sequence[Any]) -> Iterator[Tensor]:
    for item in items:
        if isinstance(item, Tensor):
            yield item
        elif isinstance(item, list | tuple):
            yield from _tensors(item)


def _involves_host(op: Any, args: Sequence[Any], results: Sequence[Any]) -> bool:
    """Whether it takes values from the host, gives it some, or sets a size by them."""
    if op is aten.index.Tensor:
        return any(index.dtype == torch.bool for index in _tensors(args[1]))
    if op.overloadpacket in (aten.lift_fresh, aten.resize_, aten.set_):
        return True
    dense = (x is None or (type(x) is Tensor and x.layout == torch.strided) for x in results)
    return torch.Tag.dynamic_output_shape in op.tags or not (op._schema.is_mutable or all(dense))


class _ReachedError(Exception):
    """Holds the call that a function was about to make."""


class _Probe(_Mode):
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise _ReachedError(op, args, kwargs or {})
