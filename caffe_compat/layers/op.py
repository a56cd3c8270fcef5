"""The record by which a layer says which maths it runs."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


class Op:
    """A call: of a module's constructor, or of a function whose first arguments are the bottoms.

    Training runs it, `to_torch` makes a submodule of it, and exported source spells it out. So its
    arguments are plain values, or definitions that can be copied into source.
    """

    def __init__(self, kind: Callable[..., Any], /, *arguments: Any, **options: Any) -> None:
        self.kind, self.arguments, self.options = kind, arguments, options
        self.first: Op | None = None
        self.for_each_bottom = False
        # What the constructor gave, if a second call of it might give something else.
        self.made: nn.Module | None = None

    @property
    def is_module(self) -> bool:
        return inspect.isclass(self.kind)

    def after(self, first: "Op") -> Self:
        """Take the bottom through a function first. That stays outside the submodule."""
        self.first = first
        return self

    def for_each(self) -> Self:
        """Run once for each bottom, giving a top each time."""
        self.for_each_bottom = True
        return self

    def __call__(self, *bottoms: Tensor, **more: Any) -> Any:
        """For a function."""
        return self.kind(*bottoms, *self.arguments, **self.options, **more)

    def module(self, tensors: Mapping[str, Tensor] | None = None) -> nn.Module:
        """A new module that holds these very tensors, each under its name."""
        if not self.is_module:
            return Function(self)
        if self.made is not None:
            module = copy.deepcopy(self.made)
        else:
            with torch.random.fork_rng(devices=[]), _Unfilled():
                module = self.kind(*self.arguments, **self.options)
        own = dict[str, Tensor](module.named_parameters(remove_duplicate=False))
        own |= module.named_buffers(remove_duplicate=False)
        given = {id(own[path]): tensor for path, tensor in (tensors or {}).items()}
        for path, old in own.items():  # by identity, so that tied tensors stay tied
            if (new := given.get(id(old))) is not None:
                owner, _, name = path.rpartition(".")
                setattr(module.get_submodule(owner), name, new.to(old.dtype))
        return module


class Function(nn.Module):
    """An op that is a function, as a module."""

    def __init__(self, op: Op) -> None:
        super().__init__()
        self.function, self.arguments, self.options = op.kind, op.arguments, op.options

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*inputs, *self.arguments, **self.options)

    def extra_repr(self) -> str:
        named = (f"{name}={value}" for name, value in self.options.items())
        return ", ".join([self.function.__name__, *map(str, self.arguments), *named])


class _Unfilled(TorchFunctionMode):
    """Skips the random filling of a new module's weights, which blobs will replace."""

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        options = kwargs or {}
        if getattr(function, "__module__", "") == nn.init.__name__:
            return options.get("tensor")
        return function(*args, **options)


def compact(sizes: Sequence[int]) -> int | tuple[int, ...]:
    """One number, if it holds for every axis."""
    return sizes[0] if len(set(sizes)) == 1 else tuple(sizes)
