"""Which layers of a training net make its predictions."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..errors import printable
from ..layers.base import LAYER_TYPES
from ..proto.definitions import LayerDefinition
from ..proto.origin import suggestion
from ..proto.schema import LayerParameter, Message

# What turns the scores that a loss takes into probabilities.
_ACTIVATIONS = {
    "SoftmaxWithLoss": "Softmax",
    "InfogainLoss": "Softmax",
    "Accuracy": "Softmax",
    "SigmoidCrossEntropyLoss": "Sigmoid",
}


@dataclass(eq=False)
class _Value:
    name: str
    producer: "_Step"
    readers: list["_Step"] = field(default_factory=list)


@dataclass(eq=False)
class _Step:
    layer: LayerDefinition
    bottoms: list[_Value]
    tops: list[_Value] = field(default_factory=list)
    depth: int = 0
    scoring: bool = False  # a loss or an accuracy, or computed from one

    @property
    def type(self) -> str:
        return str(self.layer.param.type)

    @property
    def prediction(self) -> _Value:
        """Of a loss. A distance takes its bottoms either way round."""
        choices = self.bottoms[: 2 if self.type in ("EuclideanLoss", "SmoothL1Loss") else 1]
        return max(choices, key=lambda value: value.producer.depth)

    @property
    def probabilities(self) -> _Value | None:
        """Of a loss's prediction, if the net computes them already."""
        around = self.prediction.producer, *self.prediction.readers
        kind = _ACTIVATIONS.get(self.type)
        return next((top for step in around if step.type == kind for top in step.tops), None)

    @property
    def rank(self) -> tuple[float, bool]:
        is_loss = self.type != "Accuracy"
        return abs(next(iter(self.layer.param.loss_weight), is_loss)), is_loss


def is_score(param: Message) -> bool:
    """Whether a layer is a loss or an accuracy, be it a fork's or a Python one."""
    kind, name = LAYER_TYPES.get(param.type), param.type + param.python_param.layer
    if kind and param.type != "Python":
        return kind.is_loss or param.type == "Accuracy"
    return any(param.loss_weight) or any(w in name for w in ("Loss", "Accuracy", "Evaluate"))


def predicting(
    layers: Sequence[LayerDefinition], notes: list[str]
) -> tuple[list[LayerDefinition], list[str]]:
    """Copies of the layers to keep, with activations for losses; and the inputs they need."""
    steps = _connect(layers)
    scores = [x for x in steps if x.scoring and not any(v.producer.scoring for v in x.bottoms)]
    heads = _heads(scores)
    if not heads and not any(_is_output(top) for step in steps for top in step.tops):
        _remove_silence(steps, notes)
    needed = _ancestors([head.probabilities or head.prediction for head in heads])
    auxiliary = (x for x in scores if x.prediction not in needed and x.type != "Accuracy")
    notes += (f'Dropped the auxiliary loss "{printable(x.layer.param.name)}"' for x in auxiliary)
    for value in (top for step in steps for top in step.tops if _is_output(top)):
        more = _ancestors([value])
        if not heads or all(each in needed for each in more if not each.producer.bottoms):
            needed |= more
    names, kept = {name for x in layers for name in (x.param.name, *x.param.top)}, []
    for step in steps:
        param = copy.deepcopy(step.layer.param)
        if step.type == "Silence":
            param.bottom[:] = [x.name for x in step.bottoms if _is_present(x, needed)]
        if step in heads:
            name = "prob" if len(heads) == 1 else f"{step.prediction.name}_prob"
            param = _activation(step, name, names)
        elif needed.isdisjoint(step.tops) and not (step.type == "Silence" and param.bottom):
            param = None
        if param is not None:
            param.ClearField("loss_weight")
            param.ClearField("propagate_down")
            kept.append(LayerDefinition(param, step.layer.origin))
    return kept, [x.name for step in steps if not step.bottoms for x in step.tops if x in needed]


def _connect(layers: Sequence[LayerDefinition]) -> list[_Step]:
    steps, latest = [], dict[str, _Value]()
    for layer in layers:
        for i, name in enumerate(layer.param.bottom):
            if name not in latest:
                cause = f'no earlier layer produces bottom "{name}"{suggestion(name, latest)}'
                raise layer.error(cause, ("bottom", i))
        step = _Step(layer, [latest[name] for name in layer.param.bottom])
        step.tops = [_Value(name, step) for name in layer.param.top]
        step.scoring = bool(step.bottoms) and is_score(layer.param)
        for value in step.bottoms:
            value.readers.append(step)
            step.depth = max(step.depth, value.producer.depth + 1)
            step.scoring |= value.producer.scoring
        latest |= {top.name: top for top in step.tops}
        steps.append(step)
    return steps


def _heads(scores: Sequence[_Step]) -> list[_Step]:
    """Of the losses on each label the weightiest, or of equals the last. Others are auxiliary."""
    by_label: dict[_Value, _Step] = {}
    for step in sorted(scores, key=lambda step: step.rank):
        label = next((x for x in step.bottoms if x is not step.prediction), step.prediction)
        by_label[label] = step
    heads = {step.prediction: step for step in sorted(by_label.values(), key=lambda x: x.rank)}
    return list(heads.values())


def _remove_silence(steps: Sequence[_Step], notes: list[str]) -> None:
    """From what the net computes, when it hides all of that."""
    for step in (step for step in steps if step.type == "Silence"):
        for value in [x for x in step.bottoms if x.producer.bottoms and x.readers == [step]]:
            notes.append(f'The net ends in Silence, so "{printable(value.name)}" is an output')
            step.bottoms.remove(value)
            value.readers.clear()


def _is_output(value: _Value) -> bool:
    unread = all(reader.type == "HDF5Output" for reader in value.readers)
    step = value.producer
    return unread and bool(step.bottoms) and not step.scoring


def _is_present(value: _Value, needed: set[_Value]) -> bool:
    """A layer makes all its tops, needed or not; an Input has only those that are."""
    step = value.producer
    return not needed.isdisjoint(step.tops if step.bottoms else [value])


def _ancestors(values: list[_Value]) -> set[_Value]:
    found = set(values)
    while values:
        new = set(values.pop().producer.bottoms) - found
        found |= new
        values += new
    return found


def _activation(loss: _Step, name: str, taken: set[str]) -> Message | None:
    """None if the loss has no activation within it, or the net has it already."""
    kind, old = _ACTIVATIONS.get(loss.type), loss.layer.param
    if not kind or loss.probabilities:
        return None
    while name in taken:
        name += "_"
    param = LayerParameter(name=name, type=kind, bottom=[loss.prediction.name], top=[name])
    options = {"Accuracy": old.accuracy_param, "InfogainLoss": old.infogain_loss_param}
    if (axis := options.get(loss.type, old.softmax_param).axis) != 1:
        param.softmax_param.axis = axis
    return param
