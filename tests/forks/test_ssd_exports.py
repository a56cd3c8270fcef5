"""`convert` compares each export with the net itself."""

import pickle
from pathlib import Path

import pytest

from caffe_compat import to_torch

from ..nets import inputs, layer, refusal, run, write_solver
from .ssd_data import BODY, detections, make_set, resize, small_ssd


@pytest.mark.parametrize("suffix", ["onnx", "py"])
@pytest.mark.parametrize("fork", ["textboxes", "faceboxes"])
def test_the_heirs_priors_export(fork, suffix):
    priors = layer("PriorBox", "x x -> y", "prior_box_param { min_size: [32, 64] step: 32 }")
    Path("net.prototxt").write_text(inputs(x=(1, 1, 2, 3)) + priors)
    run(f"convert net.prototxt out.{suffix} --fork {fork}")
    assert Path(f"out.{suffix}").exists()


def test_adaptive_suppression_exports_to_source_only():
    net = inputs(data=(1, 3, 32, 32)) + BODY + detections().replace("0.45", "0.7 eta: 0.9")
    Path("net.prototxt").write_text(net)
    run("convert net.prototxt out.py")
    assert "eta=0.9" in Path("out.py").read_text()
    assert "no suppression with an eta" in refusal("convert net.prototxt out.onnx")


def test_a_training_net_exports_its_detections():
    make_set()
    run(f"train -solver {write_solver('max_iter: 1', small_ssd(resize()))}")
    run("convert net.prototxt out.py -weights run_iter_1.caffemodel --deploy")
    assert "DetectionOutput(" in Path("out.py").read_text()
    assert "def prepare(" in Path("out.py").read_text()
    write_solver("", small_ssd(resize()))
    assert "AnnotatedData" in refusal("convert solver.prototxt train.py")
    module = to_torch("net.prototxt", "run_iter_1.caffemodel")
    assert pickle.loads(pickle.dumps(module))().equal(module())
