"""Recorded calls, written out as one Python function with a line for each."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage


class Layout(NamedTuple):
    """Where a tensor lies in its storage."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @classmethod
    def of(cls, x: Tensor) -> "Layout":
        return cls(x.dtype, tuple(x.shape), x.stride(), int(x.storage_offset()))

    def over(self, storage: UntypedStorage) -> Tensor:
        blank = torch.empty(0, dtype=self.dtype, device="cpu")
        return blank.set_(storage, self.offset, self.shape, self.strides)


class Memory(NamedTuple):
    """The storage that a call makes for one of its results."""

    call: int
    result: int
    layout: Layout

    @property
    def name(self) -> str:
        return f"x{self.call}_{self.result}"


class Operand(NamedTuple):
    """A tensor, in the result of an earlier call or in a storage that outlives the calls."""

    place: Memory | UntypedStorage
    layout: Layout


@dataclass
class Call:
    name: str
    function: Callable[..., Any] = field(compare=False)
    args: list[Any]
    options: dict[str, Any]
    results: tuple[Memory | None, ...] = ()  # None for one that is absent, or a view
    unpacks: bool = False  # whether the function returns a sequence

    def reads(self) -> Iterator[Memory]:
        places = (x.place for x in _operands([*self.args, *self.options.values()]))
        return (place for place in places if isinstance(place, Memory))


def _operands(items: list[Any]) -> Iterator[Operand]:
    for item in items:
        if isinstance(item, Operand):
            yield item
        elif isinstance(item, list):
            yield from _operands(item)


def compile_calls(calls: Sequence[Call], kept: Mapping[Memory, Tensor]) -> Callable[[], None]:
    """Results that are `kept` are copied to those tensors. Others are freed once spent."""
    writer = _Writer(kept)
    last_use = {
        memory: i
        for i, call in enumerate(calls)
        for memory in (*call.reads(), *filter(None, call.results))
    }
    spent: list[list[str]] = [[] for _ in calls]
    for memory, i in last_use.items():
        spent[memory.call if memory in kept else i].append(memory.name)
    lines = ["def replay():", "pass"]
    for call, names in zip(calls, spent, strict=True):
        lines += writer.lines(call)
        lines += (f"del {name}" for name in names)
    exec(compile("\n    ".join(lines), "<recorded step>", "exec"), writer.constants)
    return writer.constants["replay"]


class _Writer:
    """Only names and sizes are spelt out. Every other value is passed as a constant."""

    def __init__(self, kept: Mapping[Memory, Tensor]) -> None:
        self.constants: dict[str, Any] = {}
        self._kept = kept

    def lines(self, call: Call) -> Iterator[str]:
        named = (f"{name}={self._value(x)}" for name, x in call.options.items())
        arguments = ", ".join([*map(self._value, call.args), *named])
        line = f"{self._constant(call.function)}({arguments})"
        if any(call.results):
            targets = ", ".join(memory.name if memory else "_" for memory in call.results)
            line = f"[{targets}] = {line}" if call.unpacks else f"{targets} = {line}"
        yield line
        for memory in filter(None, call.results):
            if memory in self._kept:
                yield f"{self._constant(self._kept[memory].copy_)}({memory.name})"

    def _value(self, x: Any) -> str:
        if isinstance(x, Operand):
            return self._tensor(*x)
        if isinstance(x, list):
            return f"({''.join(f'{self._value(item)}, ' for item in x)})"
        return self._constant(x)

    def _tensor(self, place: Memory | UntypedStorage, layout: Layout) -> str:
        if not isinstance(place, Memory):
            return self._constant(layout.over(place))
        if place in self._kept:
            return self._constant(layout.over(self._kept[place].untyped_storage()))
        text = place.name
        if layout.dtype != place.layout.dtype:
            text += f".view({self._constant(layout.dtype)})"
        if layout[1:] != place.layout[1:]:
            text += f".as_strided{layout[1:]}"
        return text

    def _constant(self, value: object) -> str:
        self.constants[name := f"c{len(self.constants)}"] = value
        return name
