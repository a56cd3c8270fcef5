"""A net as boxes and edges, for every format of drawing. It needs no valid net, and no shapes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from textwrap import wrap

from google.protobuf.message import Message

from ...proto.schema import (
    ConvolutionParameter,
    LayerParameter,
    PoolingParameter,
    enum_name,
    is_repeated,
)
from ..text import dimensions, shortened

Shapes = Sequence[Sequence[int] | None]

NAME_LENGTH, LINE_LENGTH, TOOLTIP_LENGTH = 60, 36, 400  # in characters
# Fill and outline. A box takes the first family whose pattern is in its type.
FAMILIES = {
    "data": ("Data$|^Input$", "#dcf3df", "#4c9a5b"),
    "loss": ("Loss$|^Accuracy$", "#fde0e0", "#c95c5c"),
    "convolution": ("[Cc]onvolution", "#dbeafe", "#4f83cc"),
    "dense": ("^(InnerProduct|Embed|LSTM|RNN)$", "#ebe2fb", "#8b6cc9"),
    "pooling": ("Pooling$|^SPP$", "#fdebd0", "#d08c2e"),
    "join": ("^(Concat|Eltwise|Axpy|Slice|Split|Crop)$", "#d7f2f0", "#3d9a94"),
    "other": ("", "#eef0f3", "#7d8794"),
}


@dataclass
class Box:
    """A layer and the in-place layers that follow it, or one top of a layer that has several."""

    name: str
    layers: list[LayerParameter]  # none for a blob
    shape: str = ""

    @property
    def family(self) -> str:
        kind = self.layers[0].type if self.layers else ""
        return next(name for name, (pattern, *_) in FAMILIES.items() if re.search(pattern, kind))

    def lines(self) -> list[str]:
        lines = [shortened(self.name, NAME_LENGTH)]
        if self.layers:
            first, *folded = self.layers
            lines.append(shortened(_described(first), NAME_LENGTH))
            kinds = ", ".join(shortened(layer.type, LINE_LENGTH) for layer in folded)
            lines += wrap(kinds and f"+ {kinds}", LINE_LENGTH)
        return lines + [self.shape] * bool(self.shape)

    def tooltip(self) -> list[str]:
        lines = [
            f"{x.name} ({_described(x)}): {', '.join(x.bottom)} → {', '.join(x.top)}"
            for x in self.layers
        ]
        return [shortened(line, TOOLTIP_LENGTH) for line in lines or [self.name]]


@dataclass
class Diagram:
    name: str
    boxes: list[Box] = field(default_factory=list)
    edges: list[tuple[int, int]] = field(default_factory=list)  # from earlier boxes to later

    def add(self, box: Box, sources: Sequence[int] = ()) -> int:
        self.edges += [(source, len(self.boxes)) for source in dict.fromkeys(sources)]
        self.boxes.append(box)
        return len(self.boxes) - 1


def make_diagram(name: str, layers: Sequence[LayerParameter], shapes: Sequence[Shapes]) -> Diagram:
    """`shapes` has those of each layer's tops, or None where they are not known."""
    diagram = Diagram(shortened(name, NAME_LENGTH))
    makers: dict[str, int] = {}  # the box that last wrote each blob
    foldable: set[int] = set()  # boxes that an in-place layer may join: one top, not yet read
    for layer, top_shapes in zip(layers, shapes, strict=True):
        for bottom in layer.bottom:
            if bottom not in makers:
                makers[bottom] = diagram.add(Box(bottom, [], "(no such top)"))
        sources = [makers[bottom] for bottom in layer.bottom]
        texts = ["" if shape is None else dimensions(shape) for shape in top_shapes]
        if len(sources) == 1 and layer.bottom == layer.top and sources[0] in foldable:
            box = diagram.boxes[sources[0]]
            box.layers.append(layer)
            box.shape = texts[0] or box.shape
            continue
        foldable.difference_update(sources)
        number = diagram.add(Box(layer.name, [layer]), sources)
        if len(layer.top) == 1:
            diagram.boxes[number].shape = texts[0] or _outputs(layer)
            makers[layer.top[0]] = number
            foldable.add(number)
        else:
            for top, text in zip(layer.top, texts, strict=False):
                makers[top] = diagram.add(Box(top, [], text), [number])
    return diagram


def _outputs(layer: LayerParameter) -> str:
    count = layer.convolution_param.num_output or layer.inner_product_param.num_output
    return f"{count} outputs" if count else ""


def _described(layer: LayerParameter) -> str:
    return f"{layer.type} {', '.join(_options(layer))}".strip()


def _options(layer: LayerParameter) -> Iterator[str]:
    """The few options that a reader of a drawing looks for."""
    if layer.HasField("convolution_param"):
        options = layer.convolution_param
        yield from _window(options)
        if max(options.dilation, default=1) > 1:
            yield f"dilation {dimensions(options.dilation)}"
        if options.group > 1:
            yield f"group {options.group}"
    elif layer.type == "Pooling":
        pooling = layer.pooling_param
        kernel, *stride = ["global"] if pooling.global_pooling else _window(pooling) or [""]
        yield from [f"{enum_name(pooling, 'pool')} {kernel}", *stride]
    elif layer.type == "Eltwise":
        yield enum_name(layer.eltwise_param, "operation")
    elif layer.type == "Dropout":
        yield f"{layer.dropout_param.dropout_ratio:g}"
    elif layer.type == "Python":
        yield layer.python_param.layer


def _window(options: PoolingParameter | ConvolutionParameter) -> list[str]:
    kernel, stride = _sizes(options, "kernel_size"), _sizes(options, "stride")
    words = [dimensions(kernel * 2 if len(kernel) == 1 else kernel)] if kernel else []
    return words + [f"stride {dimensions(stride)}"] * (max(stride, default=1) > 1)


def _sizes(options: Message, name: str) -> list[int]:
    stem = name.removesuffix("_size")
    if options.HasField(f"{stem}_h"):
        return [getattr(options, f"{stem}_h"), getattr(options, f"{stem}_w")]
    value = getattr(options, name)
    return list(value) if is_repeated(options, name) else [value] * bool(value)
