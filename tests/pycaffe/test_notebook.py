"""What a notebook shows of nets, blobs, layers, solvers and faults."""

import io
import re
import sys
import types
from pathlib import Path

import pytest

import caffe_compat as caffe

from ..nets import conv, inputs, layer, write_solver

NET = inputs(data=(2, 3, 8, 8)) + conv("data -> a", 4, name="conv") + layer("Eltwise", "a a -> b")


@pytest.fixture
def net():
    Path("net.prototxt").write_text('name: "tiny"\n' + NET)
    net = caffe.Net("net.prototxt", caffe.TEST)
    net.blobs["data"].reshape(1, 3, 5, 7)
    net.reshape()
    return net


def test_each_object_says_what_it_is(net):
    shapes = "inputs data (1 x 3 x 5 x 7); outputs b (1 x 4 x 5 x 7)"
    assert repr(net) == f'<Net "tiny": 4 layers; 112 weights; {shapes}>'
    assert repr(net.params["conv"]) == "[<Blob 4 x 3 x 3 x 3>, <Blob 4>]"
    assert repr(net.layers[1]) == '<Convolution layer "conv": data -> a; blobs 4 x 3 x 3 x 3, 4>'
    solver = caffe.get_solver(write_solver("max_iter: 7 base_lr: 0.5"))
    said = "<Solver solver.prototxt: SGD, iteration 0 of 7, lr 0.5, 0 test net(s)>"
    assert repr(solver) == said
    for each in net, net.layers[1], net.blobs["a"], solver, caffe._caffe:
        assert all(hasattr(each, name) for name in dir(each) if not name.startswith("__"))
    assert {"blobs", "type"} <= set(dir(net.layers[1]))


def test_a_summary_has_a_nets_present_shapes(net):
    table = caffe.summary(net)
    assert [row.top_shapes for row in table.layers] == [[(1, 3, 5, 7)], *[[(1, 4, 5, 7)]] * 2]
    assert table.totals["parameters"] == 112
    assert "conv" in repr(table)


def test_a_net_draws_itself(net):
    pytest.importorskip("pygraphviz")
    assert re.search(r"4\D+5\D+7<", net._repr_svg_())


def test_a_fault_is_its_message_and_its_line():
    Path("net.prototxt").write_text(NET.replace("Eltwise", "Eltwize"))
    with pytest.raises(caffe.CaffeError) as caught:
        caffe.Net("net.prototxt", caffe.TEST)
    message, line = "\n".join(caught.value._render_traceback_()).splitlines()
    assert message.startswith("CaffeError: net.prototxt:3: ")
    assert "Eltwize" in line


def test_solve_shows_progress_in_place_of_the_routine_log(monkeypatch):
    frames, stderr = [], type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})()

    def display(frame, **_):
        frames.append(frame["text/plain"])
        return types.SimpleNamespace(update=display)

    monkeypatch.setitem(sys.modules, "IPython.display", types.SimpleNamespace(display=display))
    monkeypatch.setattr(sys, "stderr", stderr)
    caffe.get_solver(write_solver("max_iter: 3 display: 1")).solve()
    assert frames[0].startswith("0/3")
    assert frames[-1].startswith("3/3")
    assert "loss" in frames[-1]
    assert "Optimization Done." in stderr.getvalue()
    assert "Train net output" not in stderr.getvalue()
