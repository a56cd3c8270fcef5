"""How forks are merged into the schema, told apart, and refused."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from caffe_compat import CaffeError, NetSpec, layers, register_layer, to_torch
from caffe_compat.layers.base import LAYER_TYPES, MEANINGS
from caffe_compat.proto import caffe_pb2
from caffe_compat.proto.definitions import read_net
from caffe_compat.proto.merge import FOLDER

from ..nets import REPOSITORY, inputs, layer

BAYESIAN = "dropout_param { sample_weights_test: true }"


def net(*lines, **options):
    Path("net.prototxt").write_text(inputs(x=(2, 3, 4, 5)) + "".join(lines))
    return to_torch("net.prototxt", seed=1, **options)


def test_the_compiled_forks_are_current():
    pytest.importorskip("grpc_tools")
    from google.protobuf.descriptor_pb2 import FileDescriptorSet

    sources = sorted(FOLDER.glob("*/fork.proto"))
    flags = [f"-I{FOLDER.with_name('proto')}", f"-I{FOLDER}", "--descriptor_set_out=all.desc"]
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *flags, *sources], check=True)
    shipped = b"".join(path.with_suffix(".desc").read_bytes() for path in sources)
    assert (
        FileDescriptorSet.FromString(Path("all.desc").read_bytes()).SerializeToString() == shipped
    )


def test_a_forks_fields_are_ordinary_ones_with_numbers_that_stay():
    param = caffe_pb2.LayerParameter(bn_param={"bn_mode": "INFERENCE"})
    assert param.bn_param.bn_mode == caffe_pb2.BNParameter.INFERENCE
    assert param.DESCRIPTOR.fields_by_name["bn_param"].number == 209_773_217


def test_an_old_style_name_and_block():
    Path("net.prototxt").write_text("layers { type: BN bn_param { bn_mode: INFERENCE } }")
    (param,) = read_net("net.prototxt").param.layer
    assert (param.type, param.bn_param.bn_mode) == ("BN", 1)


def test_a_field_picks_the_meaning():
    x = torch.ones(2, 3, 4, 5)
    assert net(layer("Dropout", "x -> y"))(x).unique().tolist() == [1]
    assert net(layer("Dropout", "x -> y", BAYESIAN))(x).unique().tolist() == [0, 2]


def test_a_field_that_nothing_honours_is_an_error():
    with pytest.raises(
        CaffeError, match=r"prototxt:\d.*sample_weights_test is from the fork segnet"
    ):
        net(layer("ReLU", "x -> y", BAYESIAN))


def test_an_unknown_fork():
    with pytest.raises(CaffeError, match='no fork "segnt"; did you mean "segnet"'):
        net(fork="segnt")


def test_a_users_layer_hides_a_forks(monkeypatch):
    monkeypatch.setitem(MEANINGS, "BN", MEANINGS["BN"].copy())
    monkeypatch.setitem(LAYER_TYPES, "BN", LAYER_TYPES["BN"])
    register_layer("BN")(type("Negated", (torch.nn.Module,), {"forward": lambda _, x: -x}))
    x = torch.ones(2, 3, 4, 5)
    assert net(layer("BN", "x -> y"))(x).equal(-x)


def test_net_spec_knows_a_forks_options():
    spec = NetSpec()
    spec.y = layers.BN(bn_mode=caffe_pb2.BNParameter.INFERENCE)
    assert spec.to_proto().layer[0].bn_param.bn_mode == 1


def test_the_table_of_forks_is_current(capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["layer-table", "forks"])
    runpy.run_path(str(REPOSITORY / "tools/layer-table"))
    assert capsys.readouterr().out in (REPOSITORY / "docs/forks.md").read_text("utf-8")


def test_the_blocks_that_releases_have_stored_keep_their_numbers():
    numbers = {150: "upsample", 164: "shuffle_channel", 166: "interp", 202: "permute"}
    numbers |= {203: "prior_box", 204: "detection_output", 206: "norm", 208: "relu6"}
    numbers |= {8266711: "roi_pooling", 8266712: "smooth_l1_loss"}
    for number, name in numbers.items():
        block = caffe_pb2.LayerParameter.DESCRIPTOR.fields_by_number[number]
        assert block.name == f"{name}_param"
        assert 1 in block.message_type.fields_by_number
