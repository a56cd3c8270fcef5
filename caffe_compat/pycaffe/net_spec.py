"""NetSpec: writing a net's definition as Python calls."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from google.protobuf.message import Message

from ..proto.schema import LayerParameter, NetParameter, is_repeated, message_class


def param_name_dict() -> dict[str, str]:
    """Where each type's options go: "InnerProduct" gives "inner_product", before `_param`."""
    return {
        field.message_type.name.removesuffix("Parameter"): field.name.removesuffix("_param")
        for field in LayerParameter.DESCRIPTOR.fields
        if field.name.endswith("_param")
    }


class Function:
    """One call of `layers.Something`."""

    def __init__(self, type_name: str, inputs: tuple["Top", ...], params: dict[str, Any]) -> None:
        for i, each in enumerate(inputs):
            if not isinstance(each, Top):  # Caffe's tests pin these words
                raise TypeError(f"{type_name} input {i} is not a Top (type is {type(each)})")
        self.type_name, self.inputs, self.params = type_name, inputs, params
        self.in_place, self.ntop = params.pop("in_place", False), params.pop("ntop", 1)
        self.tops = tuple(Top(self, n) for n in range(self.ntop))
        self.fn = self  # so that one with no tops can stand where a Top does


class Top:
    def __init__(self, fn: Function, n: int) -> None:
        self.fn, self.n = fn, n

    def to_proto(self) -> NetParameter:
        return to_proto(self)


def layer_function(type_name: str) -> Callable[..., Any]:
    def call(*inputs: Top, **params: Any) -> Any:
        function = Function(type_name, inputs, params)
        return function.tops[0] if len(function.tops) == 1 else function.tops or function

    return call


class NetSpec:
    """Tops assigned to its attributes or keys take those names."""

    def __init__(self) -> None:
        vars(self)["tops"] = OrderedDict()

    def __getitem__(self, name: str) -> Any:
        return self.tops[name]

    def __setitem__(self, name: str, top: Any) -> None:
        self.tops[name] = top

    def __getattr__(self, name: str) -> Any:
        tops = vars(self).get("tops", {})
        ssd = {  # its fork's methods, which a top of the same name hides
            "keys": lambda: list(tops),
            "vals": lambda: list(tops.values()),
            "update": lambda name, params: tops[name].fn.params.update(params),
        }
        if name not in tops and name not in ssd:
            raise AttributeError(name)
        return tops.get(name, ssd.get(name))

    def __delitem__(self, name: str) -> None:
        del self.tops[name]

    __setattr__ = __setitem__

    def to_proto(self) -> NetParameter:
        return _write(self.tops.values(), {top: name for name, top in self.tops.items()})


def to_proto(*tops: Top) -> NetParameter:
    return _write(tops, {})


def _in_order(ends: Iterable[Top | Function]) -> Iterator[Function]:
    """Each function once, after its inputs. Not recursive: a net may be very deep."""
    done, stack = set(), [end.fn for end in ends][::-1]
    while stack:
        if waiting := [top.fn for top in stack[-1].inputs if top.fn not in done]:
            stack.append(waiting[0])
        elif (function := stack.pop()) not in done:
            done.add(function)
            yield function


def _write(ends: Iterable[Top | Function], names: dict[Top | Function, str]) -> NetParameter:
    net, counts, written = NetParameter(), Counter[str](), dict[Function, LayerParameter]()
    groups = param_name_dict()

    def name_of(item: Top | Function) -> str:
        if item not in names:
            counts[kind := item.fn.type_name] += 1
            names[item] = f"{kind}{counts[kind]}"
        return names[item]

    for function in _in_order(ends):
        layer = written[function] = net.layer.add(type=function.type_name)
        layer.bottom.extend(written[top.fn].top[top.n] for top in function.inputs)
        layer.top.extend(list(layer.bottom) if function.in_place else map(name_of, function.tops))
        layer.name = name_of(function.tops[0] if function.tops else function)
        options: Any = getattr(layer, f"{groups.get(function.type_name)}_param", None)
        for key, value in function.params.items():
            own = options is not None and key in options.DESCRIPTOR.fields_by_name
            assign_proto(options if own else layer, key, value)
    return net


def assign_proto(message: Message, name: str, value: Any) -> None:
    """Set a field from a value, a dict for a message, or a list of either."""
    value = int(value) if isinstance(value, bool) else value  # only old protobufs take it for 1
    if is_repeated(message, name):
        for item in value if isinstance(value, list | tuple) else [value]:
            field = getattr(message, name)
            _fill(field.add(), item) if isinstance(item, dict) else field.append(item)
    elif isinstance(value, dict):
        _fill(getattr(message, name), value)
    else:
        setattr(message, name, value)


def _fill(message: Message, fields: dict[str, Any]) -> None:
    for name, value in fields.items():
        assign_proto(message, name, value)


class Layers:
    """`layers.Pooling(bottom, ...)` adds a layer of that type."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return layer_function(name)


class Parameters:
    """`params.Pooling.MAX` is PoolingParameter's MAX."""

    def __getattr__(self, name: str) -> Any:
        try:
            return message_class(f"{name}Parameter")
        except KeyError:
            raise AttributeError(name) from None


layers, params = Layers(), Parameters()
