"""The state dict of `to_torch`, given back as weights."""

from pathlib import Path

import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from caffe_compat import TEST, TRAIN, register_layer, to_torch
from caffe_compat.convert import convert

from ..nets import FILLED, inputs, layer, linear

NAMES = ["a", "a.0", "a_0", "a_2", "a.2", "a_3", "train", "keys", "", "b/c", "0", ".", "layers.a"]


def chain_of(names):
    options = f"type: 'InnerProduct' inner_product_param {{ num_output: 2 {FILLED} }}"
    return "".join(
        f"layer {{ name: '{name}' bottom: 'x{i}' top: 'x{i + 1}' {options} }}\n"
        for i, name in enumerate(names)
    )


def assert_same_blobs(net, other):
    ours, theirs = ([b for each in n.layers.values() for b in each.blobs] for n in (net, other))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@given(st.lists(st.sampled_from(NAMES), min_size=1, max_size=6), st.booleans())
def test_it_fills_every_layer_whatever_its_name(names, keeps_order):
    Path("net.prototxt").write_text(inputs(x0=(1, 2)) + chain_of(names))
    net, path = to_torch("net.prototxt", seed=1), "w.pt" if keeps_order else "w.safetensors"
    (torch.save if keeps_order else safetensors.torch.save_file)(net.state_dict(), path)
    assert_same_blobs(to_torch("net.prototxt", path, seed=2), net)


def test_keys_as_0_2_0_saved_them_fill_the_net_of_another_phase():
    drop = layer("Dropout", "x0 -> x0", "include { phase: TRAIN }")
    Path("net.prototxt").write_text(inputs(x0=(1, 2)) + drop + chain_of(["b.0", "a", "a", "a", "keys"]))  # fmt: skip
    keys = ["b_0", "a", "a_4", "a_5", "keys_6"]
    state = {f"layers.{key}.{role}": torch.full(shape, float(i)) for i, key in enumerate(keys) for role, shape in (("weight", (2, 2)), ("bias", (2,)))}  # fmt: skip
    torch.save(state, "w.pt")
    assert "convert the net" in convert("w.pt", "bare.caffemodel").notes[0]
    convert("net.prototxt", "w.caffemodel", "w.pt")
    for phase, weights in (TRAIN, "w.pt"), (TEST, "w.pt"), (TEST, "w.caffemodel"):
        holders = [x for x in to_torch("net.prototxt", weights, phase).layers.values() if x.blobs]
        assert [x.bias[0].item() for x in holders] == [0, 1, 2, 3, 4]


def test_a_renamed_layer_starts_afresh():
    for name in "fc_8", "fc":
        text = inputs(x=(1, 2)) + linear("x -> a", 2) + linear("a -> b", 2, name=name)
        Path(f"{name}.prototxt").write_text(text)
    torch.save(to_torch("fc_8.prototxt", seed=1).state_dict(), "w.pt")
    loaded, fresh = (to_torch("fc.prototxt", weights, seed=2) for weights in ("w.pt", None))
    assert loaded.layers["fc"].weight.equal(fresh.layers["fc"].weight)


def test_it_fills_a_layer_of_the_users():
    @register_layer("TwoProducts")
    class TwoProducts(torch.nn.Sequential):
        def __init__(self):
            super().__init__(torch.nn.Linear(2, 3), torch.nn.Linear(3, 2))

    Path("net.prototxt").write_text(inputs(x=(1, 2)) + layer("TwoProducts", "x -> y", name="a.b"))
    torch.save((net := to_torch("net.prototxt", seed=1)).state_dict(), "w.pt")
    assert_same_blobs(to_torch("net.prototxt", "w.pt", seed=2), net)
