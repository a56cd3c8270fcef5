import os
import pickle
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import h5py
import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import caffe_compat as caffe
from caffe_compat import TEST, CaffeError, to_torch
from caffe_compat.convert import convert
from caffe_compat.graph.outline import outline
from caffe_compat.graph.weights import check_savable
from caffe_compat.proto import binary
from caffe_compat.proto.binary import read_mean, write_mean
from caffe_compat.proto.definitions import read_net
from caffe_compat.proto.schema import NetParameter, NetState
from caffe_compat.proto.weights.files import read_weights

from ..compare import net_matches_caffe
from ..nets import (
    REPOSITORY,
    SHARED,
    chain,
    conv,
    inputs,
    layer,
    linear,
    loaded,
    needs_corpus,
    refusal,
)

FORMATS = ["h5", "safetensors", "pt", "npz"]
SHARE = 'param { name: "w" }'
NET = (
    inputs(x=(2, 3, 4, 4))
    + conv("x -> a", 3, extra=SHARE, name="z")
    + chain("a", "frozen scale")
    + conv("a -> b", 3, extra=SHARE, name="b")
    + linear("b -> y", 2, name="fc")
)


def saved(text=NET, path="w.caffemodel"):
    Path("net.prototxt").write_text(text)
    caffe.set_random_seed(1)
    net = caffe.Net("net.prototxt", TEST)
    (net.save_hdf5 if path.endswith(".h5") else net.save)(path)
    return net


def blobs(path):
    return [b.tolist() for each in loaded("net.prototxt", path).sequence for b in each.blobs]


def write(path, **fields):
    Path(path).write_bytes(NetParameter(**fields).SerializeToString())


names = st.text("ab/.0#\\\0 é", max_size=4) | st.sampled_from(["file", "__caffe__", "a/0", "a#1"])
shapes = st.lists(st.integers(1, 3), max_size=4)


@st.composite
def blob(draw):
    shape = draw(shapes)
    data = np.random.RandomState(draw(st.integers(0, 9))).randn(*shape, 1).ravel().tolist()
    if draw(st.booleans()):
        return {"shape": {"dim": shape}, "data": data}
    old = ("num", "channels", "height", "width")
    return dict(zip(old, [1, 1, 1, 1, *shape][-4:], strict=True), data=data)


kinds = st.sampled_from(["InnerProduct", "Convolution", "Scale"])
layers = st.fixed_dictionaries(
    {"name": names, "type": kinds, "blobs": st.lists(blob(), max_size=12)}
)


@settings(max_examples=25)
@given(st.lists(layers, max_size=5), st.permutations(FORMATS))
def test_any_caffemodel_survives_every_format(layers, order):
    write("0.caffemodel", name="n", layer=[*layers, {"name": "a", "blobs": [{"data": [1]}]}])
    files = ["0.caffemodel", "1.caffemodel", *(f"w.{each}" for each in order), "2.caffemodel"]
    for source, target in pairwise(files):
        assert convert(source, target).difference == 0
    first, last = (NetParameter.FromString(Path(f).read_bytes()) for f in (files[0], files[-1]))
    assert last.layer[:-1] == first.layer[:-1]
    assert Path("1.caffemodel").read_bytes() == Path("2.caffemodel").read_bytes()


@pytest.mark.parametrize("extension", FORMATS)
def test_weights_of_every_format_load_and_keep_the_net(extension):
    saved()
    convert("w.caffemodel", f"w.{extension}")
    assert blobs(f"w.{extension}") == blobs("w.caffemodel")
    assert Path(f"w.{extension}").stat().st_mode == Path("w.caffemodel").stat().st_mode
    convert(f"w.{extension}", "back.prototxt")
    assert [x.name for x in read_net("back.prototxt").param.layer][1::2] == ["z", "scale_a", "fc"]


def test_other_libraries_read_the_arrays():
    weight = saved().params["z"][0].data
    for extension in FORMATS:
        convert("w.caffemodel", f"w.{extension}")
    with h5py.File("w.h5") as file:
        np.testing.assert_array_equal(file["data/z/0"], weight)
    for arrays in (
        np.load("w.npz"),
        torch.load("w.pt"),
        safetensors.torch.load_file("w.safetensors"),
    ):
        np.testing.assert_array_equal(arrays["z.0"], weight)


def test_caffe_loads_the_hdf5_form_of_an_old_caffemodel():
    def old(name, kind, *shapes):
        axes = ("num", "channels", "height", "width")
        made = [dict(zip(axes, s, strict=True), data=range(int(np.prod(s)))) for s in shapes]
        return {"name": name, "type": kind, "blobs": made}

    layers = old("c", "CONVOLUTION", (1, 1, 3, 3), (1, 1, 1, 1))
    write("old", layers=[layers, old("fc", "INNER_PRODUCT", (1, 1, 1, 4), (1, 1, 1, 1))])
    convert("old", "w.h5")
    text = inputs(x=(2, 1, 2, 2)) + conv("x -> a", 1, name="c") + linear("a -> y", 1, name="fc")
    net_matches_caffe(text, TEST, weights="w.h5")
    with h5py.File("w.h5") as file:
        assert [file[f"data/{key}"].shape for key in ("c/0", "fc/0", "fc/1")] == [
            (1, 1, 3, 3),
            (1, 4),
            (1,),
        ]


def test_blobs_that_hdf5_shares_need_the_net_to_become_a_caffemodel():
    saved(path="w.h5")
    assert 'layer "b" lacks blob 0' in refusal("convert w.h5 w.caffemodel")
    assert "does not hold a net" in refusal("convert w.h5 back.prototxt")
    convert("w.h5", "w.npz")
    convert("net.prototxt", "w.caffemodel", "w.npz")
    assert blobs("w.caffemodel") == blobs("w.npz") == blobs("w.h5")
    net_matches_caffe(NET, TEST, weights="w.caffemodel")


def test_the_state_dict_of_to_torch_goes_back_to_caffe():
    saved()
    state = to_torch("net.prototxt", "w.caffemodel").state_dict()
    torch.save({"state_dict": state, "epoch": 3}, "state.pth")
    convert("state.pth", "back.caffemodel")
    assert blobs("back.caffemodel") == blobs("w.caffemodel")
    safetensors.torch.save_file({"fc.bias": torch.ones(2, dtype=torch.bfloat16)}, "h.safetensors")
    assert read_weights("h.safetensors").layers[0].blobs[0].data.tolist() == [1, 1]
    torch.save(torch.nn.BatchNorm2d(2).state_dict(), "foreign.pt")
    assert "from_torch" in refusal("convert foreign.pt out.npz")


def test_tensors_tied_in_a_file_are_not_tied_in_the_net():
    Path("net.prototxt").write_text(inputs(x=(1, 2)) + linear("x -> a", 2) + linear("a -> b", 2))
    tied = [torch.ones(2, 2), torch.ones(2)]
    torch.save({f"innerproduct_{top}.{i}": tied[i] for top in "ab" for i in (0, 1)}, "w.pt")
    _, first, second = loaded("net.prototxt", "w.pt").sequence
    first.blobs[0].data.zero_()
    assert second.blobs[0].all()


class Planted:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_nothing_is_unpickled():
    torch.save({"a.0": Planted()}, "a.pt")
    np.savez("a.npz", **{"a.0": np.array([Planted()])})
    np.save("a.npy", np.array([Planted()]))
    Path("b.pth").write_bytes(pickle.dumps(Planted(), 2))
    assert "pickled objects" in refusal("convert a.pt out.npz")
    assert "pickled objects" in refusal("convert b.pth out.npz")
    assert "not a .npz file of numbers" in refusal("convert a.npz out.pt")
    assert "not a .npy file of numbers" in refusal("convert a.npy out.binaryproto")
    assert not Path("ran").exists()


@pytest.mark.parametrize("extension", ["caffemodel", *FORMATS, "binaryproto", "npy"])
def test_failed_downloads_are_named(extension):
    saved(path="w.caffemodel")
    write_mean("w.binaryproto", np.ones((1, 9, 9), np.float32))
    source = "w.binaryproto" if extension in ("binaryproto", "npy") else "w.caffemodel"
    (path,) = convert(source, f"bad.{extension}").files
    for content, cause in (
        (path.read_bytes()[:-40], "truncated download"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"", "empty"),
    ):
        path.write_bytes(content)
        assert cause in refusal(f"convert {path} out{Path(source).suffix}")
    assert not list(Path().glob("out.*")) + list(Path().glob(".*"))


@settings(max_examples=150)
@given(st.integers(0, 700), st.integers(0, 255), st.sampled_from(["caffemodel", "npz"]))
def test_a_damaged_byte_gives_weights_or_a_message(position, byte, extension):
    if not Path("w.npz").exists():
        saved()
        convert("w.caffemodel", "w.npz")
    content = bytearray(Path(f"w.{extension}").read_bytes())
    content[-position] = byte
    Path(f"bad.{extension}").write_bytes(content)
    try:
        assert convert(f"bad.{extension}", "out.safetensors").difference == 0
    except CaffeError as error:
        assert "bad." in str(error)


def test_doubles_unpacked_floats_and_diffs_are_read():
    write("w", layer=[{"blobs": [{"shape": {"dim": [2]}, "double_data": [1, 2], "diff": [9, 9]}]}])
    assert read_weights("w").layers[0].blobs[0].data.tolist() == [1, 2]
    unpacked = b"".join(b"\x2d" + np.float32(n).tobytes() for n in (3, 4))
    Path("w").write_bytes(b"\xa2\x06\x0c\x3a\x0a" + unpacked)
    assert read_weights("w").layers[0].blobs[0].data.tolist() == [3, 4]


def test_every_misfit_is_listed_with_both_shapes():
    saved()
    Path("net.prototxt").write_text(NET.replace("dim: 3", "dim: 4").replace("put: 3", "put: 4"))
    message = refusal("convert net.prototxt out.npz -weights w.caffemodel")
    assert message.count("but those in w.caffemodel are") == 5
    assert "are 2 x 64, 2, but those in w.caffemodel are 2 x 48, 2" in message


def test_protobufs_limit_is_named(monkeypatch):
    Path("big.prototxt").write_text(inputs(x=(1, 30000)) + linear("x -> y", 20000))
    big = outline(read_net("big.prototxt"), NetState())
    check_savable(big, hdf5=True)
    with pytest.raises(CaffeError, match=r"2\.2 GB is past protobuf's limit"):
        check_savable(big, hdf5=False)
    saved(path="w.caffemodel")
    monkeypatch.setattr(binary, "MAX_MESSAGE_SIZE", 100)
    assert "use the HDF5 form" in refusal("convert w.caffemodel out.caffemodel")


def test_layers_without_blobs_may_have_any_name_in_hdf5():
    odd = ["fc/0", "fc/relu", ".", "a//b", "/"]
    text = inputs(x=(2, 3)) + linear("x -> y", 2, name="fc")
    text += "".join(layer("ReLU", "y -> y", name=name) for name in odd)
    weight = saved(text, "w.h5").params["fc"][0].data
    assert blobs("w.h5")[0] == weight.tolist()
    net_matches_caffe(text, TEST, weights="w.h5")


def test_means_go_both_ways():
    mean = np.random.RandomState(0).rand(3, 4, 5)
    for stored in mean, mean[None], mean[0]:
        np.save("in.npy", stored)
        convert("in.npy", "mean.binaryproto")
        convert("mean.binaryproto", "out.npy")
        expected = stored.astype(np.float32).reshape(-1, 4, 5)
        np.testing.assert_array_equal(read_mean("mean.binaryproto"), expected, strict=True)
        np.testing.assert_array_equal(np.load("out.npy"), expected, strict=True)
    Path("in.npy").write_bytes(Path("in.npy").read_bytes().replace(b"}", b"("))
    assert "damaged" in refusal("convert in.npy out.binaryproto")
    np.save("in.npy", np.ones((8, 8, 3)))
    assert "channels last" in refusal("convert in.npy out.binaryproto")
    assert "a mean goes between" in refusal("convert mean.binaryproto out.caffemodel")


@pytest.mark.parametrize(
    ("files", "unwanted"), [("net.prototxt out.json", "numpy"), ("w.caffemodel out.npz", "torch")]
)
def test_light_conversions_import_nothing_heavy(files, unwanted):
    saved()
    code = f"""import sys; from caffe_compat.cli import main
assert main("convert {files}".split()) == 0 and "{unwanted}" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code], check=True)


@needs_corpus
def test_public_caffemodels_keep_their_weights():
    for path in SHARED.glob("corpus/*/*.caffemodel"):
        convert(path, "w.safetensors")
        convert("w.safetensors", "w.caffemodel")
        ours, theirs = (
            NetParameter.FromString(p.read_bytes()) for p in (Path("w.caffemodel"), path)
        )
        for each in (blob for x in theirs.layer for blob in x.blobs):
            each.ClearField("diff")
        assert ours == theirs, path


FIRST_RELEASE = (
    inputs(x=(1, 2)) + linear("x -> a", 2, name="z/0") + chain("a", "relu") + linear("a -> b", 1)
)


@pytest.mark.parametrize("extension", FORMATS)
def test_files_of_the_first_release_open(extension):
    """They hold that net, whose weights count from 0."""
    path = REPOSITORY / f"tests/formats/1/weights.{extension}"
    Path("net.prototxt").write_text(FIRST_RELEASE)
    assert blobs(path) == [[[0, 1], [2, 3]], [4, 5], [[6, 7]], [8]]
    convert(path, "back.prototxt")
    assert read_net("back.prototxt").param.layer == read_net("net.prototxt").param.layer


def test_a_file_of_a_later_release_is_refused():
    arrays = dict(np.load(REPOSITORY / "tests/formats/1/weights.npz"))
    arrays["__caffe__"][0] += 1
    np.savez("later.npz", **arrays)
    assert "a later release" in refusal("convert later.npz out.caffemodel")
