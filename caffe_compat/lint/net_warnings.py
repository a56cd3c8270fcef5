"""What Caffe runs without complaint, but is surely not meant: the part that lies in a net."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np

from ..errors import Diagnostic
from ..graph.definition_faults import cited
from ..graph.graph import Graph
from ..graph.options import stray_blocks
from ..graph.passes import forced_python
from ..graph.weights import blob_holders
from ..proto.binary import Shape, read_mean
from ..proto.definitions import LayerDefinition

# Types whose tops nobody wants to see in a training log, as they might a Softmax's.
_HIDDEN = (
    *("BatchNorm", "Concat", "Convolution", "Deconvolution", "Dropout", "ELU", "InnerProduct"),
    *("LRN", "Pooling", "PReLU", "ReLU", "Scale"),
)


def by_kind(
    train: Graph | None, tests: Sequence[Graph], loads_weights: bool
) -> Iterator[Iterable[Diagnostic]]:
    """All the warnings of this module, for nets that are used together."""
    nets = [train, *tests] if train else tests
    yield chain.from_iterable(map(ignored_options, nets))
    yield chain.from_iterable(map(mirrors, tests))
    yield chain.from_iterable(map(namesakes, nets))
    if train:
        yield useless_losses(train)
        yield dead_ends(train)
        yield chain.from_iterable(unlike_transforms(train, net) for net in tests)
        yield () if loads_weights else zero_weights(train)


def ignored_options(net: Graph) -> Iterator[Diagnostic]:
    for node in net.nodes:
        for block, sentence in stray_blocks(node.definition):
            yield node.definition.describe(sentence, block)


def zero_weights(train: Graph) -> Iterator[Diagnostic]:
    """Caffe's default filler gives zeros, so that a layer's units start alike and stay alike."""
    named: set[str] = set()
    for layer in (node.definition for node in train.nodes):
        param = layer.param
        spec = param.param[0] if param.param else None
        borrowed = spec and spec.name in named
        named.update(each.name for each in param.param if each.name)
        if borrowed or param.blobs or (spec and not spec.lr_mult):
            continue
        stray = dict(stray_blocks(layer))
        for block, options in param.ListFields():
            filler = getattr(options, "weight_filler", None)
            zero = filler is not None and (filler.type, filler.value) == ("constant", 0)
            if zero and block.name not in stray:
                cause = (
                    "its weights start at constant zero, so it can hardly learn; "
                    'give it weight_filler { type: "xavier" }, or load -weights'
                )
                yield layer.describe(cause, block.name, "weight_filler")


def useless_losses(train: Graph) -> Iterator[Diagnostic]:
    if train.learnables and not (train.loss_weights or train.faults or forced_python(train)):
        cause = "the TRAIN net has no loss, so it learns nothing; add one, such as SoftmaxWithLoss"
        yield train.nodes[-1].definition.origin.describe(cause)
    for node in (x for x in train.nodes if x.type == "SoftmaxWithLoss" and x.bottoms):
        source = train.producers.get(node.bottoms[0])
        if source and source.type == "Split" and source.bottoms:
            source = train.producers.get(source.bottoms[0])
        if source and source.type == "Softmax":
            cause = f"it takes a softmax of what {cited(source.definition)} has already made one"
            yield node.definition.describe(f"{cause}; give it that layer's bottom", "bottom")


def dead_ends(train: Graph) -> Iterator[Diagnostic]:
    for name, value in train.outputs.items() if train.loss_weights and not train.faults else ():
        node = train.producers[value]
        if node.type in _HIDDEN and value not in train.loss_weights:
            cause = f'no layer reads its top "{name}", so it plays no part in training'
            yield node.definition.describe(
                f"{cause}; should a later layer have that bottom?", "top"
            )


def namesakes(net: Graph) -> Iterator[Diagnostic]:
    holders = blob_holders(net)
    owners = {learnable.users[0][0] for learnable in net.learnables}
    for (name, repeat), layer in holders.items():
        if repeat and layer in owners:
            first = holders[name, 0].definition.origin
            cause = f"the layer at {first} has this name too, so Caffe would mix up their weights"
            yield layer.definition.describe(f"{cause}; rename one", "name")


def mirrors(test: Graph) -> Iterator[Diagnostic]:
    for layer in _sources(test).values():
        if layer.param.transform_param.mirror:
            cause = (
                "it mirrors test images at random, so the score varies from test to test; "
                "keep mirror: true to the TRAIN phase"
            )
            yield layer.describe(cause, "transform_param", "mirror")


def unlike_transforms(train: Graph, test: Graph) -> Iterator[Diagnostic]:
    trained = _sources(train)
    for top, layer in _sources(test).items():
        if not (other := trained.get(top)):
            continue
        here, there = layer.param.transform_param, other.param.transform_param
        if not np.isclose(here.scale, there.scale, rtol=1e-3, atol=0):
            values = f"its scale is {here.scale:g} in TEST, but {there.scale:g} in TRAIN"
            cause = f"{values}, in {cited(other)}; make them equal"
            yield layer.describe(cause, "transform_param", "scale")
        if _means_differ(layer, other):
            values = f"it subtracts {_mean(layer)} in TEST, but {_mean(other)} in TRAIN"
            cause = f"{values}, in {cited(other)}; use the training mean in both"
            field = "mean_file" if here.mean_file else "mean_value"
            yield layer.describe(cause, "transform_param", field)


def _sources(net: Graph) -> dict[str, LayerDefinition]:
    """The layers that transform what they read, by their first tops."""
    readers = (x.definition for x in net.nodes if x.type in ("Data", "ImageData", "WindowData"))
    return {layer.param.top[0]: layer for layer in readers if layer.param.top}


def _mean(layer: LayerDefinition) -> str:
    options = layer.param.transform_param
    if options.mean_file:
        return f'mean_file "{options.mean_file}"'
    values = ", ".join(f"{value:g}" for value in options.mean_value)
    return f"mean_value {values}" if values else "no mean"


def _means_differ(*layers: LayerDefinition) -> bool:
    """Padded training images have a padded mean, so only the centres of two files must agree."""
    ours, theirs = (layer.param.transform_param for layer in layers)
    if not ours.mean_file and not theirs.mean_file:
        values = [list(each.mean_value) or [0] for each in (ours, theirs)]
        return values[0] * len(values[1]) != values[1] * len(values[0])
    if ours.mean_file == theirs.mean_file or not (ours.mean_file and theirs.mean_file):
        return ours.mean_file != theirs.mean_file
    paths = [layer.origin.locate(layer.param.transform_param.mean_file) for layer in layers]
    means = [read_mean(path) for path in paths if path]
    if len(means) < 2:
        return ours.crop_size == theirs.crop_size
    common = tuple(map(min, means[0].shape, means[1].shape))
    return not np.allclose(_centre(means[0], common), _centre(means[1], common), atol=1e-3)


def _centre(image: np.ndarray, shape: Shape) -> np.ndarray:
    spans = (slice((n - k) // 2, (n + k) // 2) for n, k in zip(image.shape, shape, strict=True))
    return image[tuple(spans)]
