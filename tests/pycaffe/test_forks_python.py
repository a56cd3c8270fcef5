"""What forks' scripts expect of pycaffe, and where a Python layer is told that we differ."""

import sys
from importlib import import_module
from pathlib import Path

import pytest

import caffe_compat as caffe
from caffe_compat.alias import answer_to_caffe
from caffe_compat.cli import main

from ..nets import inputs, layer, linear


class Plain(caffe.Layer):
    def reshape(self, bottom, top):
        top[0].reshape(1)

    def forward(self, bottom, top):
        pass


class ForFastRCNN(Plain):
    def setup(self, bottom, top):
        self.options = self.param_str_


class Scribbles(Plain):
    def forward(self, bottom, top):
        bottom[0].data[...] += 1


def net_with(kind, more=""):
    options = f'python_param {{ module: "{__name__}" layer: "{kind.__name__}" param_str: "a" }}'
    Path("net.prototxt").write_text(
        inputs(x=(2, 3)) + layer("Python", "x -> y", options, "py") + more
    )
    return caffe.Net("net.prototxt", caffe.TEST)


@pytest.mark.parametrize(("kind", "text"), [(Plain, "1"), (ForFastRCNN, "TEST")])
def test_the_phase_prints_as_in_the_caffe_that_a_layer_is_written_for(kind, text):
    code = net_with(kind).layer_dict["py"]
    assert (str(code.phase), code.phase, code.param_str_) == (text, caffe.TEST, "a")


@pytest.mark.parametrize(
    ("kind", "readers", "count"), [(Scribbles, 1, 1), (Scribbles, 0, 0), (Plain, 1, 0)]
)
def test_a_write_that_other_layers_would_see_in_caffe_is_warned_of_once(
    kind, readers, count, caplog
):
    net = net_with(kind, linear("x -> z", 2) * readers)
    for _ in range(2):
        net.forward()
    assert caplog.text.count("writes to bottom 0") == count
    assert not net.blobs["x"].data.any()


class Pulls(Plain):
    """Half the square of its bottom, as a loss that states no weight."""

    def reshape(self, bottom, top):
        for blob in top:
            blob.reshape(1)

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = bottom[0].data


@pytest.mark.parametrize("top", ["y", ""])
def test_force_backward_trains_through_a_layer_under_no_loss(top, caplog):
    net = layer("DummyData", "-> x", "dummy_data_param { shape { dim: [1, 1] } data_filler { value: 1 } }")  # fmt: skip
    net += layer("InnerProduct", "x -> a", "inner_product_param { num_output: 1 bias_term: false weight_filler { value: 8 } }")  # fmt: skip
    net += layer("Python", f"a -> {top}", f'python_param {{ module: "{__name__}" layer: "Pulls" }}', "py")  # fmt: skip
    Path("net.prototxt").write_text(f"force_backward: true {net}")
    solver = 'net: "net.prototxt" base_lr: 0.5 lr_policy: "fixed" max_iter: 3 snapshot_prefix: "s"'
    Path("solver.prototxt").write_text(solver)
    assert main(["train", "-solver", "solver.prototxt"]) == 0
    assert "learns nothing" not in caplog.text
    trained = caffe.Net("net.prototxt", "s_iter_3.caffemodel", caffe.TEST)
    assert [each[0].data.item() for each in trained.params.values()] == [1]


def test_a_forks_own_modules_come_from_its_source_on_the_path(monkeypatch):
    Path("fork/caffe/extras").mkdir(parents=True)
    Path("fork/caffe/extras/__init__.py").write_text("from . import inner")
    Path("fork/caffe/extras/inner.py").write_text("from caffe import io")
    Path("fork/caffe/io.py").write_text("raise ValueError")
    monkeypatch.syspath_prepend("fork")
    answer_to_caffe()
    assert import_module("caffe.extras").inner.io is caffe.pycaffe.io
    del sys.modules["caffe.extras"], sys.modules["caffe.extras.inner"], caffe.extras


def test_netspec_has_ssds_methods():
    spec = caffe.NetSpec()
    spec.a, spec.b = caffe.layers.ReLU(), caffe.layers.ReLU()
    del spec["a"]
    spec.update("b", {"negative_slope": 0.5})
    assert (spec.keys(), spec.vals()) == (["b"], [spec.b])
    assert spec.to_proto().layer[0].relu_param.negative_slope == 0.5
