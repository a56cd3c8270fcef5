"""The module that `to_torch` gives: a Graph whose nodes call ordinary submodules by their keys."""

import copy
import inspect
import keyword
import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling
from torch.fx import Proxy

from ..errors import CaffeError, printable
from ..layers.base import Layer
from ..layers.data import BatchSource
from ..layers.labels import Indexed
from ..layers.op import Function, Op
from ..layers.sources import Input
from ..ops import arithmetic, shaping
from ..ops.tensors import require_size
from ..proto.binary import describe
from . import module_state
from .executor import execute
from .exposed import fixed_axes, return_silenced
from .graph import Graph, Node, Values
from .module_keys import module_keys
from .module_parts import Averages, Layers, is_idle, is_ours, is_watched, submodules
from .net import Net
from .torch_form import STOCK_NORMS, torch_form

# These make a new tensor that their own backward does not read, so it may be overwritten.
_FRESH = nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.Linear, *STOCK_NORMS, arithmetic.Scale, operator.add
_OVERWRITING = nn.ReLU, nn.ReLU6, nn.LeakyReLU, operator.add
# torch.fx shows these as the functions of torch's that they are.
_TRANSPARENT = operator.add, operator.mul, torch.flatten, torch.abs, shaping.concat


@dataclass(eq=False)
class Site:
    """A node's operation: a call of whichever submodule has its key at the time."""

    layer: Layer
    key: str
    op: Op | None  # None if the submodule is the layer itself
    rank: int  # of its first bottom, as declared
    scale_key: str = ""  # of a Scale that the submodule has taken in
    overwritten: tuple[str, ...] = ()  # if it works in place, the keys of what made its bottom
    term: int | None = None  # for a sum in place, the index of the bottom that it overwrites

    def __post_init__(self) -> None:
        op = self.op
        self.first: Callable[..., Any] | None = op.first if op else None
        if op and op.first and inspect.ismethoddescriptor(op.first.kind):
            name = op.first.kind.__name__
            self.first = lambda x: getattr(x, name)()  # torch.fx's proxies are not Tensors
        self.repeats = bool(op and op.for_each_bottom)
        # torch's functions broadcast shapes that Caffe refuses, so the layer checks them first.
        # Layers with labels do not, since a user may give the net a head with other classes.
        is_lenient = op and not op.is_module and op.kind is not shaping.concat
        self.checks = bool(is_lenient and not isinstance(self.layer, Indexed))
        # Its modules take an image without a batch axis, after which axis 1 is not the channels.
        self.checks_rank = bool(op and op.is_module and self.rank)

    def __call__(self, layers: Mapping[str, Any], bottoms: list[Any], is_eager: bool) -> Any:
        module = layers[self.key]
        if self.overwritten:
            is_hidden = not is_watched(module)
            for key in self.overwritten:
                is_hidden = is_hidden and not is_watched(layers[key])
            if self.term is not None and is_hidden and is_eager:
                total, other = bottoms[self.term], bottoms[1 - self.term]
                if total.shape == other.shape and total.dtype == other.dtype:
                    return total.add_(other)
            elif not is_hidden and is_ours(module) and getattr(module, "inplace", False):
                module.inplace = False
        try:
            if self.op is None and isinstance(module, Layer) and is_eager:
                return _run_layer(module, bottoms)
            if self.checks and is_eager and is_ours(module):
                self.layer.check_bottoms(*[x.shape for x in bottoms])
            if self.checks_rank and is_eager and is_ours(module) and bottoms[0].ndim != self.rank:
                self.layer.top_shapes(*(tuple(x.shape) for x in bottoms))
            if self.repeats and len(bottoms) > 1:
                return [_call(module, x) for x in bottoms]
            tops = _call(module, self.first(*bottoms)) if self.first else _call(module, *bottoms)
        except (RuntimeError, IndexError, ValueError) as error:
            if is_eager and self.op and is_ours(module):
                self._explain(bottoms, error)
            raise
        if self.scale_key and not is_idle(layers[self.scale_key]):
            return layers[self.scale_key](tops)
        return tops

    @torch.no_grad()
    def _explain(self, bottoms: list[Tensor], error: Exception) -> None:
        """Raise what the layer has to say of bottoms that torch refused, if anything."""
        try:
            with suppress(RuntimeError, IndexError, ValueError):
                self.layer.top_shapes(*(tuple(x.shape) for x in bottoms))
                if isinstance(self.layer, Indexed) or self.layer.shapes_vary:
                    _run_layer(self.layer, bottoms)
        except CaffeError as fault:
            raise fault from error


def _call(module: nn.Module, *bottoms: Any) -> Any:
    """After `net.half()` some layers still give float32, which 16-bit weights would refuse."""
    held: Tensor | None = module._parameters.get("weight")
    held = module._buffers.get("running_mean") if held is None else held
    if held is None or held.element_size() != 2 or not bottoms:
        return module(*bottoms)
    x, *others = bottoms
    is_wide = isinstance(x, Tensor) and x.dtype == torch.float32
    return module(x.to(held.dtype) if is_wide else x, *others)


def _run_layer(layer: Layer, bottoms: list[Tensor]) -> Any:
    layer.prepare()
    tops = layer(*bottoms)
    layer.check()
    return tops


class Plan:
    """All that a module keeps of its net. It holds no submodule, so any may be replaced."""

    def __init__(self, net: Net, layers: Layers) -> None:
        return_silenced(net)
        self.net: Graph = net.changed(net.nodes)
        self.keys = {layer: key for key, layer in module_keys(net).items()}
        self.fixed = [(*axis, layer) for axis, layer in fixed_axes(net).items()]
        self.lent: list[Averages] = []
        shared = {layer for x in net.learnables if len(x.users) > 1 for layer, _ in x.users}
        graph = torch_form(net, lambda norm: not norm.scale_bias and norm not in shared)
        nodes = [node for node in graph.nodes if not isinstance(node.layer, Input)]
        sites = {node: self._site(node, layers) for node in nodes}
        for node, site in sites.items():
            if (index := _overwritable(graph, node)) is not None:
                writer = sites[graph.producers[node.bottoms[index]]]
                site.overwritten = tuple(filter(None, (writer.key, writer.scale_key)))
                if len(node.bottoms) > 1:
                    site.term = index
                else:
                    vars(layers[site.key]).update(inplace=True)
        self.graph = graph.changed(replace(node, operation=site) for node, site in sites.items())
        self.fingerprints = {key: module_state.fingerprint(each) for key, each in layers.items()}
        # The tops of each layer for which the caller may stand in.
        self.sources = [
            {graph.names[top]: top for top in node.tops} for node in graph.nodes if not node.bottoms
        ]
        self.named = {name: top for tops in self.sources for name, top in tops.items()}
        batches = (node.tops for node in nodes if isinstance(node.layer, BatchSource))
        self.arguments = [*net.inputs, *(graph.names[top] for tops in batches for top in tops)]

    def _site(self, node: Node, layers: Layers) -> Site:
        keys = [self.keys[layer] for layer in node.layers]
        made = dict(submodules(node, keys, self.lent))
        layers.update(made)
        op = None if made[keys[0]] is node.layer else node.operation
        assert op is None or isinstance(op, Op)
        rank = len(self.net.shapes[node.bottoms[0]]) if node.bottoms else 0
        return Site(node.layer, keys[0], op, rank, keys[1] if len(made) > 1 else "")

    def given(self, arguments: tuple[Any, ...], named: Mapping[str, Tensor]) -> Values:
        given = {k: x for k, x in zip(self.arguments, arguments, strict=True) if x is not None}
        names = [*given, *named]
        wanted = list(self.net.inputs)
        for tops in self.sources:
            if any(name in tops for name in names):
                wanted += [name for name in tops if name not in wanted]
        if sorted(names) != sorted(wanted):
            choices = "; ".join(", ".join(tops) for tops in self.sources)
            raise CaffeError(
                f"{self.net.origin}: give every top of its Input layers once, and by name all or "
                f"none of a data layer's. The tops are: {choices}"
            )
        return {self.named[name]: x for name, x in (*given.items(), *named.items())}

    def refuse_other_sizes(self, values: Values) -> None:
        for value, axis, layer in self.fixed:
            x, size = values[value], self.net.shapes[value][axis]
            if isinstance(x, Proxy):
                x.tracer.create_proxy("call_function", require_size, (x, axis, size), {})
            elif x.shape[axis : axis + 1] != (size,):
                name = printable(self.net.names[value])
                raise layer.error(
                    f'it cuts to a fixed size, so axis {axis} of "{name}" must be {size} as '
                    f"declared, but it is given {describe(x.shape)}"
                )


def _overwritable(graph: Graph, node: Node) -> int | None:
    """If this is a ReLU or a sum that can work in place, the bottom that it may overwrite."""
    op = node.operation
    if not isinstance(op, Op) or op.kind not in _OVERWRITING or node.stops:
        return None
    if min(op.arguments, default=1) < 0:  # backward goes by the sign of a leaky ReLU's top
        return None
    for index, value in enumerate(node.bottoms):
        writer = graph.producers[value].operation
        is_private = graph.readers[value] == [node] and value not in graph.results
        if is_private and isinstance(writer, Op) and writer.kind in _FRESH:
            return index
    return None


class CaffeNet(nn.Module):
    """A Caffe net. Its submodules are in `layers`, under the layers' names."""

    def __init__(self, net: Net) -> None:
        super().__init__()
        self.layers = Layers()
        self._plan = plan = Plan(net, self.layers)
        self.__class__ = _taking(tuple(plan.arguments), len(plan.named) > len(plan.arguments))
        self.train(any(layer.training and not layer.phase_is_fixed for layer in net.sequence))

    def _run(self, arguments: tuple[Any, ...], named: Any) -> Any:
        """The net's only output, or its outputs by name."""
        plan, layers = self._plan, self.layers._modules
        values = plan.given(arguments, {} if isinstance(named, Proxy) else named)
        plan.refuse_other_sizes(values)
        self._settle()
        proxies: list[Any] = [x for x in values.values() if isinstance(x, Proxy)]
        is_eager = not proxies and not is_compiling()

        def call(node: Node, bottoms: list[Any]) -> Any:
            if not bottoms and node.tops[0] in values:
                return [values[top] for top in node.tops]
            return node.operation(layers, bottoms, is_eager)

        if proxies:
            with _ours_as_leaves(proxies[0].tracer):
                execute(plan.graph, values, call=call)
        else:
            execute(plan.graph, values, call=call)
        outputs = {name: values[value] for name, value in plan.graph.outputs.items()}
        return next(iter(outputs.values())) if len(outputs) == 1 else outputs

    def _settle(self) -> None:
        for averages in self._plan.lent:
            averages.settle(self._plan.net)

    def train(self, mode: bool = True) -> Self:
        self._settle()
        return super().train(mode)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # torch converts a buffer once for each module that holds it, which would unshare it.
        converted: dict[Tensor, Tensor] = {}
        buffers = set(self.buffers())

        def once(x: Tensor) -> Tensor:
            if x in buffers and x not in converted:
                converted[x] = fn(x)
            return converted[x] if x in buffers else fn(x)

        return super()._apply(once, recurse)

    def _save_to_state_dict(self, *args: Any) -> None:
        self._settle()
        super()._save_to_state_dict(*args)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any) -> None:
        self._settle()
        module_state.upgrade(state, f"{prefix}layers.", self._plan.keys, self.layers)
        super()._load_from_state_dict(state, prefix, *args)

    def __reduce__(self) -> tuple[Any, ...]:
        self._settle()
        return restored, *module_state.stored(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        module_state.put_back(self, state)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Copied as it stands, since a pickle would set the net up again."""
        twin = memo[id(self)] = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(self.__getstate__(), memo))
        return twin


def restored(definition: dict[str, Any]) -> CaffeNet:
    """Pickles name this function, so it keeps its name and its place."""
    return CaffeNet(module_state.net_of(definition))


@cache
def _taking(names: tuple[str, ...], takes_others: bool) -> type[CaffeNet]:
    """A subclass whose `forward` has these arguments, which torch.fx and torch.export go by."""
    usable = [x.isascii() and x.isidentifier() and not keyword.iskeyword(x) for x in names]
    is_plain = all(usable) and len({*names, "self", "named", "__debug__"}) == len(names) + 3
    arguments = names if is_plain else [f"input{i}_" for i in range(len(names))]
    has_named = takes_others or not is_plain
    head = ", ".join(["self", *(f"{name}=None" for name in arguments), *["**named"] * has_named])
    given = f"({''.join(f'{name}, ' for name in arguments)}), {'named' if has_named else '{}'}"
    scope: dict[str, Any] = {"__name__": __name__}
    exec(f"def forward({head}): return self._run({given})", scope)
    return type("CaffeNet", (CaffeNet,), {"forward": scope["forward"], "__module__": __name__})


@contextmanager
def _ours_as_leaves(tracer: Any) -> Iterator[None]:
    """torch.fx keeps torch's own modules whole, and should keep ours, which look at shapes."""

    def is_leaf(usual: Callable[..., bool], module: nn.Module, name: str) -> bool:
        is_transparent = isinstance(module, Function) and module.function in _TRANSPARENT
        return (is_ours(module) and not is_transparent) or usual(module, name)

    usual = tracer.is_leaf_module
    tracer.is_leaf_module = partial(is_leaf, usual)
    try:
        yield
    finally:
        tracer.is_leaf_module = usual
