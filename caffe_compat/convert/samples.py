"""Random inputs and weights on which a net shows what it computes."""

import math
from collections.abc import Callable

import numpy as np
import torch

from ..graph.net import Net
from ..proto.binary import Shape

Arrays = dict[str, np.ndarray]
Draw = Callable[[np.random.Generator, Shape], np.ndarray]

# Nets are made for normalised images or for pixels, and some need positive or faint input.
DRAWS: list[Draw] = [
    lambda random, shape: random.normal(size=shape),
    lambda random, shape: random.uniform(0, 255, shape),
    lambda random, shape: random.uniform(0, 0.01, shape),
]

# What a bottom holds, by layer type and position, where not any number will do.
_ROLES = {
    ("Embed", 0): "index",
    ("BatchReindex", 1): "item",
    ("Filter", -1): "flag",
    ("ContrastiveLoss", 2): "flag",
    ("SigmoidCrossEntropyLoss", 1): "flag",
    ("LSTM", 1): "cont",
    ("RNN", 1): "cont",
    ("LSTMUnit", 2): "cont",
    ("Upsample", 1): "index",
    ("Accuracy", 1): "index",
    ("HingeLoss", 1): "index",
    ("InfogainLoss", 1): "index",
    ("MultinomialLogisticLoss", 1): "index",
    ("SoftmaxWithLoss", 1): "index",
}
_PASSING = ("Split", "Slice", "Concat", "Reshape", "Flatten", "Tile", "Permute")


def sample(net: Net, batch: int | None, draw: Draw) -> Arrays:
    """A value for each input. Those with the first one's batch size get this one instead."""
    random, roles, inputs = np.random.default_rng(batch or 0), _roles(net), {}
    shapes = {name: net.shapes[value] for name, value in net.inputs.items()}
    first = next(iter(shapes.values()), ())[:1]
    if not first or any(role == "cont" for role, _ in roles.values()):  # the first axis is time
        batch = None
    for name, shape in shapes.items():
        role, limit = roles.get(net.inputs[name], ("", 0))
        if batch and shape[:1] == first and role != "regions":
            shape = (batch, *shape[1:])
        if not role:
            values = draw(random, shape)
        elif role == "index":
            values = random.integers(limit, size=shape)
        elif role == "item":
            values = random.integers(min(batch or limit, limit), size=shape)
        elif role == "regions":
            corners = np.sort(random.uniform(0, 200, (shape[0], 2, 2)), axis=1).reshape(-1, 4)
            values = np.pad(corners, [(0, 0), (1, 0)]).reshape(shape)
        else:  # a sequence starts afresh, and a filter keeps something
            values = random.integers(2, size=shape).reshape(shape or 1)
            values[0] = role == "flag"
        inputs[name] = np.asarray(values, np.float32).reshape(shape)
    return inputs


def _roles(net: Net) -> dict[int, tuple[str, int]]:
    """The values that reach such a bottom unchanged, each with the number of choices."""
    roles: dict[int, tuple[str, int]] = {}
    for node in reversed(net.nodes):
        kind, passed = node.type, [roles[top] for top in node.tops if top in roles]
        for i, value in enumerate(node.bottoms):
            stated = node.layer.second_bottom if i == 1 else ""
            if role := stated or _ROLES.get((kind, i)) or _ROLES.get((kind, i - len(node.bottoms))):
                roles[value] = role, getattr(node.layer, "limit", 1)
            elif passed and kind in _PASSING:
                roles[value] = min(passed, key=lambda each: each[1])
    return roles


@torch.no_grad()
def scramble(net: Net) -> None:
    """Give a net weights that carry a signal through it. Equal nets get equal weights."""
    random = torch.Generator().manual_seed(0)
    for learnable in net.learnables:
        (layer, index), blob = learnable.users[0], learnable.blob
        if blob.ndim > 1:
            blob.normal_(0, math.sqrt(len(blob) / blob.numel()), generator=random)
        elif layer.blob_specs[index].name.endswith(("bias", "mean")):
            blob.normal_(0, 0.1, generator=random)
        else:
            blob.uniform_(0.5, 1.2, generator=random)
