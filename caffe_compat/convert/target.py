"""Who will load a converted net, and so which types of layer and which fields it may have."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..errors import CaffeError, excerpt, printable
from ..proto.definitions import comma_separated
from ..proto.forks import fork_fields
from ..proto.origin import suggestion
from ..proto.schema import CAFFE_LAYER_TYPES, LayerParameter

TITLES = {"caffe": "Caffe 1.0", "opencv": "OpenCV 4", "forks": "Caffe or its forks"}
ROUNDING_DOWN: list[dict[str, Any]] = [{"ceil_mode": False}, {"round_mode": "FLOOR"}]

_TYPES = {
    "caffe": set(CAFFE_LAYER_TYPES) - {"Clip", "Swish"},
    "opencv": {
        *("AbsVal", "BNLL", "BatchNorm", "Concat", "Convolution", "ConvolutionDepthwise", "Crop"),
        *("Deconvolution", "DetectionOutput", "Dropout", "ELU", "Eltwise", "Flatten"),
        *("InnerProduct", "Input", "Interp", "LRN", "MVN", "Mish", "Normalize", "PReLU"),
        *("PSROIPooling", "Permute", "Pooling", "Power", "PriorBox", "Proposal", "ROIPooling"),
        *("ReLU", "ReLU6", "Reorg", "Reshape", "Scale", "ShuffleChannel", "Sigmoid", "Silence"),
        *("Slice", "Softmax", "Split", "Swish", "TanH"),
    },
}
# Our schema has these as Caffe's own, though they came after 1.0.
_LATER_FIELDS = {
    "batch_norm_param": ("scale_filler", "bias_filler", "scale_bias"),
    "data_param": ("shuffle",),
    "dropout_param": ("scale_train",),
    "pooling_param": ("round_mode", "ceil_mode"),
}
_OPENCV_FIELDS = "ceil_mode", "scale_bias", "scale_train"
# OpenCV 4.5 ignores or refuses any other value of these.
_OPENCV_VALUES: dict[str, tuple[str, dict[str, object]]] = {
    "Deconvolution": ("convolution_param", {"dilation": []}),
    "ELU": ("elu_param", {"alpha": 1}),
    "InnerProduct": ("inner_product_param", {"transpose": False}),
    "Interp": ("interp_param", {"shrink_factor": 1, "pad_beg": 0, "pad_end": 0}),
    "LRN": ("lrn_param", {"k": 1}),
    "Normalize": ("norm_param", {"channel_shared": False}),
    "PReLU": ("prelu_param", {"channel_shared": False}),
    "ReLU6": ("relu6_param", {"negative_slope": 0}),
    "Swish": ("swish_param", {"beta": 1}),
}


class Obstacle(NamedTuple):
    cause: str
    word: str = ""  # that `--allow` takes to admit it, if any does


@dataclass(frozen=True)
class Target:
    name: str = "caffe"
    allowed: frozenset[str] = frozenset()  # types and fields, beyond its own

    @classmethod
    def of(cls, name: str, allow: str | Iterable[str] = ()) -> "Target":
        if name not in TITLES:
            raise CaffeError(f'there is no target "{excerpt(name)}"; use {", ".join(TITLES)}')
        words = comma_separated(allow if isinstance(allow, str) else ",".join(allow))
        return cls(name, frozenset(map(_known_word, filter(None, map(str.strip, words)))))

    @property
    def title(self) -> str:
        return TITLES[self.name]

    def has(self, kind: str, **options: Any) -> bool:
        """Whether it takes a layer of this type, with these fields."""
        return not self.obstacles(LayerParameter(type=kind, **options))

    def obstacles(self, layer: LayerParameter) -> list[Obstacle]:
        if self.name == "forks":
            return []
        found = {} if layer.type in _TYPES[self.name] else {layer.type: f"the layer {layer.type}"}
        for path in self._foreign_fields(layer):
            found[path[-1]] = f"the field {'.'.join(path)}"
        missing = (word for word in found if word not in self.allowed)
        return [Obstacle(printable(found[word]), printable(word)) for word in missing]

    def fuses_wrongly(self, first: LayerParameter, second: LayerParameter) -> bool:
        """OpenCV merges any Scale into a convolution, and a linear Power into any other."""
        if self.name != "opencv":
            return False
        if first.type == "Power":
            is_linear = second.type == "Power" and second.power_param.power == 1
            return is_linear and first.power_param.power != 1 and not first.power_param.shift
        by_channel = (second.scale_param.axis, second.scale_param.num_axes) == (1, 1)
        has_weights = second.type == "Scale" and len(second.bottom) == 1
        return first.type in ("Convolution", "Deconvolution") and has_weights and not by_channel

    def report(self, found: Iterable[tuple[str, Obstacle]]) -> list[str]:
        """A line for each kind of obstacle, given each one's place, and the flag that helps."""
        places: dict[Obstacle, dict[str, None]] = defaultdict(dict)
        for place, obstacle in found:
            places[obstacle][place] = None
        lines = [self._line(obstacle, list(where)) for obstacle, where in places.items()]
        if words := {obstacle.word for obstacle in places if obstacle.word}:
            what = "all of this" if all(x.word for x in places) else f"what {self.title} lacks"
            lines.append(f"--allow {','.join(sorted(words | self.allowed))} would admit {what}")
        return lines

    def _line(self, obstacle: Obstacle, places: Sequence[str]) -> str:
        more = len(places) - 1
        subject = f"{places[0]} and {more} more" if more else places[0]
        if obstacle.word:
            verb = "need" if more else "needs"
            return f"{subject} {verb} {obstacle.cause}, which {self.title} lacks"
        return f"{subject} {'have' if more else 'has'} no counterpart in Caffe: {obstacle.cause}"

    def _foreign_fields(self, layer: LayerParameter) -> Iterator[tuple[str, ...]]:
        added = [field.path for field in fork_fields(layer)]
        for path in added:  # a fork's type comes with its block, and any block with its fields
            is_block = (path[0],) in added and layer.type not in CAFFE_LAYER_TYPES
            if not is_block and path[:-1] not in added:
                yield path
        is_opencv = self.name == "opencv"
        for block, names in _LATER_FIELDS.items():
            stated = filter(getattr(layer, block).HasField, names)
            yield from ((block, x) for x in stated if not (is_opencv and x in _OPENCV_FIELDS))
        if is_opencv and layer.type in _OPENCV_VALUES:
            block, values = _OPENCV_VALUES[layer.type]
            options = getattr(layer, block)
            yield from ((block, x) for x in values if getattr(options, x) != values[x])


def _known_word(word: str) -> str:
    """A type, in any case, or a field, with or without its block."""
    from ..graph.wiring import LAYER_TYPES  # with those of the forks; slow to import

    blocks = [field.message_type for field in LayerParameter.DESCRIPTOR.fields]
    owners = filter(None, [LayerParameter.DESCRIPTOR, *blocks])
    known = [*(field.name for owner in owners for field in owner.fields), *LAYER_TYPES]
    name = word.rpartition(".")[2]
    if found := name if name in known else {x.lower(): x for x in known}.get(name.lower()):
        return found
    hint = suggestion(name, known)
    raise CaffeError(f'--allow: "{excerpt(word)}" is no type of layer or field that we run{hint}')
