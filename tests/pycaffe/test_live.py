"""Blobs are live, nets are independent, and the rest of the API of nets and solvers.

The figures in these tests are real Caffe's.
"""

import copy
import gc
import subprocess
import sys
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import caffe_compat as caffe
from caffe_compat.pycaffe.passes import Passes

from ..engine.rehearsal import rehearse
from ..nets import SMALL_NET, assert_close, chain, conv, data, inputs, layer, linear, write_solver

XAVIER = 'weight_filler { type: "xavier" }'
NET = (
    "force_backward: true\n"
    + inputs(data=(2, 3), t=(2, 2))
    + layer("InnerProduct", "data -> h", f"inner_product_param {{ num_output: 4 {XAVIER} }}", "h")
    + layer("ReLU", "h -> r")
    + layer("InnerProduct", "r -> fc", f"inner_product_param {{ num_output: 2 {XAVIER} }}", "fc")
    + layer("EuclideanLoss", "fc t -> loss")
)
DEPLOY = inputs(data=(1, 3, 8, 8)) + conv("data -> a", 4) + chain("a", "frozen scale relu")


def fed(net):
    random = np.random.RandomState(0)
    for name in net.inputs:
        net.blobs[name].data[...] = random.randn(*net.blobs[name].shape)
    return net


def new_net(text=NET, phase=caffe.TRAIN):
    Path("net.prototxt").write_text(text)
    caffe.set_random_seed(1)
    return fed(caffe.Net("net.prototxt", phase))


def new_solver(text=NET, settings="momentum: 0.9"):
    Path("net.prototxt").write_text(text)
    fixed = 'net: "net.prototxt" base_lr: 0.1 lr_policy: "fixed" random_seed: 1 max_iter: 9'
    Path("solver.prototxt").write_text(f'{fixed} snapshot_prefix: "run" {settings}')
    solver = caffe.get_solver("solver.prototxt")
    fed(solver.net)
    return solver


def python_layer(monkeypatch, methods):
    monkeypatch.setitem(sys.modules, "mine", module := types.ModuleType("mine"))
    exec(f"import caffe_compat\nclass Mine(caffe_compat.Layer):\n{methods}", vars(module))
    return 'python_param { module: "mine" layer: "Mine" }'


def test_a_callback_reads_and_writes_the_pass_under_way():
    net, seen = new_net(), []
    net.after_forward(lambda _: seen.append(net.blobs["fc"].data.sum()))
    net.forward()
    assert seen == pytest.approx([0, 0, 0, -0.8129, -0.8129], abs=1e-3)
    net.after_forward(lambda i: i == 2 and net.blobs["r"].data.fill(0))
    assert net.forward()["loss"] == pytest.approx(0.2762, abs=1e-3)


def test_a_step_calls_the_callbacks_in_order():
    solver, calls = new_solver(), []
    solver.net.after_forward(calls.append)
    solver.net.before_backward(calls.append)
    solver.add_callback(lambda: calls.append("start"), lambda: calls.append("ready"))
    solver.step(1)
    assert calls == ["start", 0, 1, 2, 3, 4, 4, 3, 2, 1, 0, "ready"]


def test_backward_reads_an_edited_blob():
    net = new_net()
    net.forward()
    net.blobs["r"].data[...] = 1
    net.backward()
    assert net.params["fc"][0].diff[0] == pytest.approx([-1.195] * 4, abs=1e-3)


def test_backward_after_a_step_follows_that_step():
    solver = new_solver()
    solver.net.forward()
    solver.net.blobs["data"].data[...] = 2
    solver.step(1)
    solver.net.clear_param_diffs()
    solver.net.backward()
    assert solver.net.params["h"][0].diff[0] == pytest.approx([0.3454] * 3, abs=1e-3)


@pytest.mark.parametrize("captured", [False, True])
def test_backward_after_a_fused_step_has_its_masks_and_statistics(monkeypatch, captured):
    if captured:
        rehearse(monkeypatch, kernels=False)
    solver = caffe.get_solver(write_solver("base_lr: 0", SMALL_NET))
    solver.step(4)
    blobs, params = solver.net.blobs.values(), [x for y in solver.net.layers for x in y.blobs]
    before = [x.diff.copy() for x in blobs] + [x.data.copy() for x in params]
    solver.net.backward()
    for now, then in zip([x.diff for x in blobs] + [x.data for x in params], before, strict=True):
        assert_close(now, then, 1e-4)


def test_backward_after_a_reshape_asks_for_a_forward_pass():
    net = new_net()
    net.forward()
    net.blobs["fc"].reshape(1, 2)
    with pytest.raises(caffe.CaffeError, match='"fc" has been reshaped; run forward again'):
        net.backward()


def test_the_diff_of_a_loss_is_its_weight_in_a_step():
    solver = new_solver()
    solver.net.blobs["loss"].diff[...] = 0
    solver.step(1)
    assert not solver.net.params["fc"][1].data.any()


def test_each_top_of_a_split_has_its_own_diff():
    text = layer("Parameter", "-> p", "parameter_param { shape { dim: 1 } }", "p")
    text += layer("Reduction", "p -> a", "loss_weight: 1")
    solver = new_solver(text + layer("Reduction", "p -> b", "loss_weight: 10"))
    solver.step(1)
    assert [solver.net.blobs[f"p_p_0_split_{i}"].diff[0] for i in (0, 1)] == [1, 10]


def test_shrinking_a_blob_keeps_its_values_and_growing_it_does_not():
    blob = new_net().blobs["data"]
    values = blob.data.copy()
    blob.reshape(1, 3)
    assert (blob.data == values[:1]).all()
    blob.reshape(3, 2)
    assert (blob.data == values.reshape(3, 2)).all()
    blob.reshape(7)
    assert not blob.data.any()


def test_solvers_that_share_weights_both_train_them():
    first, second, alone = (new_solver(settings="") for _ in range(3))
    second.net.share_with(first.net)
    for solver in first, second, first, alone, alone, alone:
        solver.step(1)
    for solver in first, second:
        assert_close(solver.net.params["fc"][0].data, alone.net.params["fc"][0].data, 1e-6)
    second.snapshot()
    saved = caffe.Net("net.prototxt", caffe.TEST, weights="run_iter_1.caffemodel")
    assert (saved.params["fc"][0].data == first.net.params["fc"][0].data).all()


def test_a_script_that_reads_feeds_and_masks_never_goes_layer_by_layer(monkeypatch):
    solver, net = new_solver(), new_net(DEPLOY, caffe.TEST)
    monkeypatch.delattr(Passes, "_forward_layers")
    for _ in range(2):
        fed(net).forward()
        fed(solver.net)
        solver.step(2)
        assert all(x.data.size and x.diff.size for x in solver.net.blobs.values())
    solver = new_solver(settings="")
    weight, before = solver.net.params["fc"][0], solver.net.params["fc"][0].data.copy()
    solver.add_callback(lambda: None, lambda: weight.diff[0].fill(0))
    solver.step(3)
    assert (weight.data != before).any(1).tolist() == [False, True]


@pytest.mark.parametrize("settings", ["", 'type: "Adam" momentum: 0.9 clip_gradients: 0.1'])
def test_forward_backward_and_apply_update_make_a_step(settings):
    by_hand, stepped = new_solver(settings=settings), new_solver(settings=settings)
    for _ in range(3):
        by_hand.net.clear_param_diffs()
        by_hand.net.forward()
        by_hand.net.backward()
        by_hand.apply_update()
    stepped.step(3)
    assert by_hand.iter == 3
    assert_close(by_hand.net.params["h"][0].data, stepped.net.params["h"][0].data, 1e-5)


def test_a_rate_set_in_a_callback_holds_for_that_iteration():
    solver = new_solver()
    solver.add_callback(lambda: setattr(solver.param, "base_lr", 0), lambda: None)
    solver.step(1)
    assert not solver.net.params["fc"][1].data.any()


@pytest.mark.parametrize("suffix", ["caffemodel", "h5"])
def test_a_reshaped_parameter_is_saved_so(suffix):
    net = new_net(inputs(data=(2, 3)) + linear("data -> fc", 4, name="fc"))
    weight, bias = net.params["fc"]
    kept = weight.data[:2].copy()
    weight.reshape(2, 3)
    bias.reshape(2)
    (net.save_hdf5 if suffix == "h5" else net.save)(f"pruned.{suffix}")
    small = new_net(inputs(data=(2, 3)) + linear("data -> fc", 2, name="fc"))
    small.copy_from(f"pruned.{suffix}")
    assert (small.params["fc"][0].data == kept).all()


def test_an_added_blob_is_saved():
    net = new_net(inputs(data=(2, 3)) + linear("data -> fc", 4, name="fc", options="bias_term: 0"))
    net.params["fc"].add_blob(4)
    net.params["fc"][1].data[...] = 5
    net.save("biased.caffemodel")
    biased = new_net(inputs(data=(2, 3)) + linear("data -> fc", 4, name="fc"))
    biased.copy_from("biased.caffemodel")
    assert biased.params["fc"][1].data.tolist() == [5] * 4


def test_lists_have_caffes_types():
    solver, vectors = new_solver(), caffe._caffe
    net = solver.net
    assert type(net.params["fc"]) is vectors.BlobVec is not list
    assert type(net.layers) is vectors.LayerVec
    assert type(solver.test_nets) is vectors.NetVec
    assert type(net._layer_names) is vectors.StringVec
    assert isinstance(net.blobs["h"], vectors.Blob)
    assert isinstance(net.layers[1], caffe.Layer)
    assert (net._bottom_ids(4), net._top_ids(4), net._inputs) == ([4, 1], [5], [0, 1])


@pytest.mark.parametrize("method", ["setup", "reshape", "forward", "backward"])
@pytest.mark.parametrize("kind", [RuntimeError, KeyError])
def test_an_exception_in_a_users_layer_arrives_as_itself(monkeypatch, method, kind):
    bodies = dict.fromkeys(["setup", "forward", "backward"], "pass")
    bodies |= {"reshape": "more[1][0].reshape(2, 3)", method: f"raise {kind.__name__}('bad')"}
    code = "".join(f"  def {name}(self, *more): {body}\n" for name, body in bodies.items())
    text = NET + layer("Python", "data -> p", python_layer(monkeypatch, code) + " loss_weight: 1")
    with pytest.raises(kind, match="bad") as caught:
        new_solver(text).step(1)
    assert caught.traceback[-1].name == method


def test_a_python_layer_keeps_what_is_written_to_it(monkeypatch):
    code = "  def setup(self, _, top): top[0].reshape(2, 3)\n  def forward(self, *_): pass\n"
    solver = new_solver(
        layer("Python", "-> x", python_layer(monkeypatch, code)) + layer("Reduction", "x -> sum")
    )
    solver.net.blobs["x"].data[...] = 2
    solver.net.layers[0].mark = 1
    solver.step(1)
    assert solver.net.blobs["sum"].data == 12
    assert isinstance(solver.net.layers[0], sys.modules["mine"].Mine)
    assert solver._core.net.sequence[0].code.mark == 1


def test_threads_with_a_net_each_do_not_disturb_one_another():
    images = np.random.RandomState(0).randn(5, 1, 3, 8, 8)
    Path("net.prototxt").write_text(DEPLOY + layer("Dropout", "a -> b", "phase: TRAIN"))

    def run(seed):
        caffe.set_random_seed(seed)
        net = caffe.Net("net.prototxt", caffe.TEST)
        return np.array([net.forward(data=images[i % 5])["b"].copy() for i in range(100)])

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(2) as pool:
            together = list(pool.map(run, [1, 2]))
    finally:
        sys.setswitchinterval(interval)
    assert np.array_equal(together, [run(1), run(2)])


@pytest.mark.parametrize("kind", ["deployed", "trainable", "solver"])
def test_what_is_deleted_is_freed_at_once(kind):
    def used():
        if kind == "solver":
            owner = caffe.get_solver(write_solver("momentum: 0.9 test_iter: 1 test_interval: 1"))
            owner.step(2)
            net = owner.net
        else:
            owner = net = new_net(DEPLOY if kind == "deployed" else NET)
        net.forward()
        net.backward()
        net.reshape()
        weight, top = next(iter(net.params.values()))[0], net.blobs["data"]
        assert weight.data.size
        tensors = weight.weight.tensor, top.values.tensor
        return [weakref.ref(x.untyped_storage()) for x in tensors]

    gc.disable()
    try:
        assert [each() is None for each in used()] == [True, True]
    finally:
        gc.enable()


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_pass_leaves_the_allocator_alone():
    Path("net.prototxt").write_text(inputs(x=(1,)))
    script = """import caffe_compat as caffe, numpy as np
resident = lambda: int(open("/proc/self/statm").read().split()[1]) // 256
caffe.Net("net.prototxt", caffe.TEST).forward()
before = resident()
np.ones(20_000_000).sum()
assert resident() - before < 50"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_solvers_joined_by_nccl_equal_one_with_both_their_batches():
    uid, weights = caffe.NCCL.new_uid(), {}
    body = data("scale: 0.01") + linear("data -> fc", 4, name="fc")
    body += layer("SoftmaxWithLoss", "fc label -> loss")
    write_solver("momentum: 0.9 base_lr: 0.001", body)

    def rank(index):
        caffe.set_solver_count(2)
        caffe.set_solver_rank(index)
        caffe.set_multiprocess(True)
        solver = caffe.SGDSolver("solver.prototxt")
        nccl = caffe.NCCL(solver, uid)
        nccl.bcast()
        solver.add_callback(nccl)
        solver.net.after_backward(nccl)
        solver.step(3)
        weights[index] = solver.net.params["fc"][0].data

    threads = [threading.Thread(target=rank, args=[i], daemon=True) for i in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(60)
    alone = caffe.SGDSolver(write_solver("momentum: 0.9 base_lr: 0.001 iter_size: 2", body))
    alone.step(3)
    assert (weights[0] == weights[1]).all()
    assert_close(weights[0], alone.net.params["fc"][0].data, 1e-5)


def test_a_copy_goes_on_alike_and_apart():
    solver = caffe.get_solver(write_solver("momentum: 0.9", SMALL_NET.replace("Dropout", "TanH")))
    solver.step(2)
    twin, net = copy.deepcopy(solver), copy.deepcopy(solver.net)
    weights = [next(iter(x.params.values()))[0] for x in (solver.net, twin.net, net)]
    before = copy.deepcopy(weights[0])
    solver.step(2)
    assert (weights[1].data == before.data).all()
    twin.step(2)
    assert twin.iter == 4
    assert (weights[1].data == weights[0].data).all()
    assert (weights[2].data == before.data).all()
    assert (weights[2].data != weights[0].data).any()
    assert copy.deepcopy(twin.net).forward()["loss"] == twin.net.forward()["loss"]
