"""Whole forward passes keep only the blobs that are read, and no program can tell."""

import random
from pathlib import Path

import numpy as np
import pytest

import caffe_compat as caffe
from caffe_compat.engine.cpu import columns, folded, recording

from ..engine.sweeps import random_net
from ..nets import assert_close, chain, conv, inputs, layer, linear, pool

NET = (
    inputs(data=(2, 3, 7, 6))
    + conv("data -> a", 4)
    + chain("a", "frozen scale relu")
    + conv("a -> b", 4)
    + layer("Eltwise", "a b -> sum")
    + layer("ReLU", "sum -> c")
    + layer("Slice", "c -> left right")
    + layer("Concat", "right left -> d")
    + pool("d -> e", "kernel_size: 3 stride: 2")
    + layer("Dropout", "e -> f", "phase: TRAIN")
    + layer("Pooling", "f -> g", "pooling_param { pool: AVE global_pooling: true }")
    + layer("Flatten", "g -> flat")
    + linear("flat -> score", 3)
)

STEADY = NET.replace("phase: TRAIN", "")


@pytest.fixture(autouse=True)
def _at_once(monkeypatch):
    monkeypatch.setattr(recording, "WARM_UP_CALLS", 0)
    monkeypatch.setattr(folded, "_LEAST_PACKED", 0)
    monkeypatch.setattr(columns, "_MOST_INFERRED", 0)


def deployed(text=NET):
    Path("net.prototxt").write_text(text)
    caffe.set_random_seed(1)
    return caffe.Net("net.prototxt", caffe.TEST)


def shown(text, seed, by_layer):
    """What a random program sees. A callback makes a net go layer by layer."""
    net, r, seen, held = deployed(text), random.Random(seed), [], []
    if by_layer:
        net.before_forward(lambda index: None)
    net.save("first.caffemodel")
    names, noise = list(net.blobs), np.random.RandomState(seed)
    weights = [blobs[0] for blobs in net.params.values()]
    for _ in range(8):
        for _ in range(r.choice([1, 2, 5])):
            given = {name: noise.randn(*net.blobs[name].shape) for name in net.inputs}
            seen += [array.copy() for array in net.forward(**given).values()]
        match r.choice(["", "edit", "save", "load", "input", "reshape", "hold", "share", "part"]):
            case "edit" | "save" as action:
                r.choice(weights).data[...] *= 0.5
                if action == "save":
                    net.save("edited.caffemodel")
            case "load":
                net.copy_from("first.caffemodel")
            case "input":
                net.blobs["data"].data[...] = 3
            case "reshape" if net.inputs:
                net.blobs["data"].reshape(r.randint(1, 2), 3, r.randint(4, 7), 6)
                net.reshape()
                continue  # until the next pass, a blob that has grown again holds older values
            case "hold" if not net.inputs:
                held.append(net.blobs[r.choice(names)].data)
            case "share":
                net.share_with(caffe.Net("net.prototxt", caffe.TEST))
            case "part":
                net.forward(start=net._layer_names[-1])
        seen += [np.array(blob.shape) for blob in net.blobs.values()]
        seen += [x.copy() for x in held]
        seen += [net.blobs[name].data.copy() for name in r.sample(names, r.choice([0, 0, 1]))]
    net.forward()
    return seen + [blob.data.copy() for blob in net.blobs.values()]


@pytest.mark.parametrize("seed", range(24))
def test_a_program_sees_what_it_would_layer_by_layer(seed):
    lossless = random_net(seed)[0].rpartition("layer {")[0]
    text = [NET, STEADY, lossless][seed % 3]
    pairs = zip(shown(text, seed, False), shown(text, seed, True), strict=True)
    for ours, right in pairs:
        assert_close(ours, right, 1e-4)


def test_only_blobs_that_are_read_are_kept():
    def kept():
        for _ in range(4):
            net.forward()
        return {name for name, blob in net.blobs.items() if blob.values.tensor is not None}

    net = deployed()
    assert kept() == {"data", "f", "score"}  # f is random, and could not be made again
    assert net.blobs["b"].data.any()
    assert kept() == {"data", "b", "f", "score"}


def test_a_pass_is_replayed_while_the_weights_stay():
    def replays(passes):
        for _ in range(passes):
            net.forward()
        return net._passes._fused._pass._recorded.replays

    net = deployed(STEADY)
    assert replays(4)
    weight = net.params["convolution_a"][0].data
    assert replays(1)
    weight += 1
    assert (replays(1), replays(2)) == (False, True)


def test_a_blob_outlives_its_net():
    right, net = deployed().forward(["sum"])["sum"].copy(), deployed()
    for _ in range(3):
        net.forward()
    blob = net.blobs["sum"]
    del net
    assert_close(blob.data, right, 1e-5)
