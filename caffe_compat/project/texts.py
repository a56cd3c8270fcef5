"""A project's nets, solver and lists, as text for a person to edit."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..convert.absorb import Part
from ..data.preprocessing import Preprocessing
from ..engine.devices import has_gpu
from ..errors import printable
from ..proto.binary import describe
from ..proto.definitions import WEIGHTS_STAGE
from ..proto.schema import LayerParameter
from ..proto.text.as_values import to_plain
from ..proto.text.syntax.prototxt import dump
from ..proto.text.syntax.strings import quote
from .base import Base
from .photos import Division, Photo
from .surgery import HEAD_RATE, new_head, new_layer

TRAIN_VAL, DEPLOY, SOLVER = "train_val.prototxt", "deploy.prototxt", "solver.prototxt"
TRAIN_DATA, VAL_DATA, WEIGHTS = "train_lmdb", "val_lmdb", "base.caffemodel"

_WIDTH = 100
_WIRING = ("name", "type", "bottom", "top")
_LARGEST_TEST_BATCH = 32
_TESTS = 5
_HANDED = re.compile(r"(?i)^[0-9a-z]$|(?<![a-z])(left|right)(?![a-z])")  # a mirror changes these


@dataclass(frozen=True)
class Plan:
    batch: int
    iterations: int
    rate: float
    test_batch: int  # it divides the test images, so that each counts once

    @classmethod
    def of(cls, base: Base, photos: Division) -> "Plan":
        batch, epochs, fewest = (16, 5, 60) if base.is_trained else (32, 40, 300)
        batch = min(batch, len(photos.train))
        iterations = max(epochs * len(photos.train) / batch, fewest)
        is_robust = any(part.param.type == "BatchNorm" for part in base.parts)
        rate = 1e-3 if is_robust and not base.is_trained else 1e-4
        sizes = range(1, _LARGEST_TEST_BATCH + 1)
        test_batch = max(size for size in sizes if len(photos.val) % size == 0)
        return cls(batch, 10 * math.ceil(iterations / 10), rate, test_batch)


def project_texts(
    name: str, origin: str, base: Base, photos: Division, steps: Preprocessing
) -> dict[str, str]:
    """Each file's text, by its name. `origin` says in words what the base is."""
    plan, labels = Plan.of(base, photos), photos.labels
    head = new_head(base, len(labels))
    label, accuracy, loss, prob = map(base.new_name, ("label", "accuracy", "loss", "prob"))
    score = head[-1].param.name
    title = f"# {printable(origin)}, with a new head for {len(labels)} classes."
    pace = f" In training it learns {HEAD_RATE} times as fast as the rest." * base.is_trained
    body = [*_body(base.parts), "", f"# The new head, with an output for each label.{pace}"]
    body += (_text(part.param) for part in head)

    train_val = [
        title,
        f"# After changing a layer, change it in {DEPLOY} too.",
        f"name: {quote(name)}",
        "",
        "# param_str says how the images were resized, and names the classes. Caffe ignores it.",
        f"# {len(photos.train):,} images. Do without mirror if left and right matter.",
        _text(_data_layer(base, label, steps, "TRAIN", TRAIN_DATA, plan.batch)),
        f"# {len(photos.val):,} images: batch_size times the solver's test_iter.",
        _text(_data_layer(base, label, steps, "TEST", VAL_DATA, plan.test_batch)),
        *body,
        "",
        _text(new_layer(accuracy, "Accuracy", [score, label], include=[{"phase": "TEST"}])),
        _text(new_layer(loss, "SoftmaxWithLoss", [score, label])),
    ]
    source = new_layer(base.image, "Input", [], input_param={"shape": [{"dim": (1, *base.shape)}]})
    steps.write(source)
    deploy = [
        title,
        f"name: {quote(name)}",
        "",
        "# param_str says how to prepare an image, and names the classes. Caffe ignores it.",
        _text(source),
        *body,
        "",
        _text(new_layer(prob, "Softmax", [score])),
    ]
    files = {
        "labels.txt": labels,
        TRAIN_VAL: train_val,
        DEPLOY: deploy,
        SOLVER: list(_solver(plan, photos, base.is_trained)),
        "train.txt": [_entry(photo, photos) for photo in photos.train],
        "val.txt": [_entry(photo, photos) for photo in photos.val],
    }
    return {file: "\n".join(lines) + "\n" for file, lines in files.items()}


def _entry(photo: Photo, photos: Division) -> str:
    """As convert_imageset and ImageData read it."""
    return re.sub("[\r\n]", "?", f"{photo.name} {photos.numbers[photo.label]}")


def _solver(plan: Plan, photos: Division, fine_tunes: bool) -> Iterator[str]:
    yield "# Snapshots go beside this file, at the end and on Ctrl-C."
    yield "# To train in Caffe itself, run it from this folder."
    yield f'net: "{TRAIN_VAL}"'
    if fine_tunes:
        yield f"# The weights to start from. Caffe itself needs -weights {WEIGHTS} instead."
        yield f'train_state {{ stage: "{WEIGHTS_STAGE}{WEIGHTS}" }}'
    epochs = plan.iterations * plan.batch / len(photos.train)
    # A Caffe that was built without CUDA aborts on GPU.
    mode = "GPU" if has_gpu() else "CPU  # this machine has no GPU; on one that has, write GPU"
    display = max(plan.iterations // 20, 1)
    yield f"""
# {epochs:.0f} passes over the images. If the accuracy is still rising at the end, raise it.
max_iter: {plan.iterations}

# The rate falls in a straight line to 0. If the loss grows or jumps about, lower base_lr.
type: "Adam"
base_lr: {plan.rate:g}
lr_policy: "poly"
power: 1
momentum: 0.9
weight_decay: 0.0001

test_iter: {len(photos.val) // plan.test_batch}
test_interval: {plan.iterations // _TESTS}
test_initialization: false
display: {display}
average_loss: {display}
random_seed: 1
solver_mode: {mode}"""


def _data_layer(
    base: Base, label: str, steps: Preprocessing, phase: str, source: str, batch: int
) -> LayerParameter:
    options = {"source": source, "backend": "LMDB", "batch_size": batch}
    layer = new_layer(base.image, "Data", [], include=[{"phase": phase}], data_param=options)
    layer.top.append(label)
    transform = layer.transform_param
    transform.mean_value.extend(steps.mean if any(steps.mean) else ())
    if steps.scale != (1,):
        transform.scale = steps.scale[0]
    if base.shape[1] == base.shape[2]:
        transform.crop_size = base.shape[1]
    if phase == "TRAIN" and not any(map(_HANDED.search, steps.labels)):
        transform.mirror = True
    replace(steps, mean=(0,), scale=(1,)).write(layer)  # those are in transform_param
    return layer


def _body(parts: Sequence[Part]) -> Iterator[str]:
    """A heading wherever the shape changes, and a word on the first fixed BatchNorm."""
    shape = None
    fixed = next((x for x in parts if x.param.batch_norm_param.use_global_stats), None)
    for part in parts:
        if part.shape and part.shape != shape:
            yield f"\n# {describe(shape := part.shape)}"
        if part is fixed:
            yield "# use_global_stats keeps the base's statistics, which few images would spoil."
        yield _text(part.param)


def _text(layer: LayerParameter) -> str:
    return "\n".join(_lines("layer", to_plain(layer), _WIDTH))


def _lines(name: str, value: Any, width: int) -> list[str]:
    """A field on one line if it fits, or else a block with its values packed into lines."""
    lines = dump({name: value}).splitlines()
    if not isinstance(value, dict):
        return lines
    flat = " ".join(map(str.strip, lines))
    if len(flat) <= width and "param_str" not in flat:
        return [flat]
    rows, is_open, width = list[str](), False, width - 2
    for field, values in value.items():
        for each in values if isinstance(values, list) else [values]:
            first, *rest = _lines(field, each, width)
            is_short = not rest and (name != "layer" or field in _WIRING)
            if is_open and is_short and len(rows[-1]) + len(first) < width:
                rows[-1] += f" {first}"
            else:
                rows += first, *rest
            is_open = is_short
    return [f"{name} {{", *(f"  {row}" for row in rows), "}"]
