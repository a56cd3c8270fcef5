"""What forks' scripts expect of pycaffe, and where a Python layer is told that we differ."""

import sys
from importlib import import_module
from pathlib import Path

import pytest

import caffe_compat as caffe
from caffe_compat.alias import answer_to_caffe
from caffe_compat.lint.net_warnings import useless_losses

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


@pytest.mark.parametrize(("more", "count"), [("force_backward: true", 1), ("", 0)])
def test_a_loss_that_only_force_backward_runs_is_warned_of(more, count):
    warnings = useless_losses(net_with(Plain, more)._net)
    assert sum("loss_weight: 1" in str(each) for each in warnings) == count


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
