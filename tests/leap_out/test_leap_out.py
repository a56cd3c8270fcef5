from pathlib import Path

import numpy as np
import pytest

from caffe_compat.proto.definitions import read_net, read_solver

from .. import judge
from ..compare import assert_same_log
from ..nets import (
    AUGMENTED,
    FILLED,
    SMALL_NET,
    chain,
    conv,
    data,
    layer,
    linear,
    pool,
    refusal,
    run,
    stored,
    write_solver,
)

SETTINGS = 'type: "AdaDelta" momentum: 0.9 delta: 1e-3 base_lr: 0.1 snapshot: 5 test_iter: 3 test_interval: 5'
LEAP = "leap-out -solver solver.prototxt -snapshot run_iter_5.solverstate --out wide"
CARRY_ON = "train -solver wide/solver.prototxt -snapshot wide/leap_iter_5.solverstate"
NO_BIAS = "kernel_size: 3 pad: 1 bias_term: false"


def net(body):
    """`body` makes "z" from "data". Tests see no mirroring, which `caffe test` cannot seed."""
    sources = data(AUGMENTED, extra="include { phase: TRAIN }") + data(
        AUGMENTED.replace("mirror: true", ""), extra="include { phase: TEST }"
    )
    return (
        sources
        + body
        + linear("z -> score", 4, name="last")
        + layer("SoftmaxWithLoss", "score label -> loss")
    )


BLOCK = net(
    conv("data -> a", 3, NO_BIAS, name="A")
    + chain("a")
    + pool("a -> b")
    + conv("b -> z", 3, name="B")
    + chain("z", "relu")
)
RESIDUAL = net(
    conv("data -> a", 3, name="A") + conv("a -> b", 3, name="B") + layer("Eltwise", "a b -> z")
)
NORMALISED = net(conv("data -> a", 3, name="A") + layer("LRN", "a -> z"))

# fmt: off
CASES = {
    "through BatchNorm, Scale and pooling": (BLOCK, "--widen A=5"),
    "into InnerProduct": (BLOCK, "--widen B=7"),
    "twice": (BLOCK, "--widen A=4 --widen B=5"),
    "through Concat": (net(conv("data -> a", 2, name="A") + conv("data -> b", 3) + layer("Concat", "b a b -> z") + chain("z", "scale")), "--widen A=4"),
    "through Flatten": (net(conv("data -> a", 2, name="A") + layer("Flatten", "a -> z") + chain("z", "scale leaky")), "--widen A=3"),
    "both sides of a sum": (RESIDUAL, "--widen A=4 --widen B=4"),
    "transposed weights": (net(linear("data -> a", 3, name="A", options="transpose: true") + linear("a -> z", 3, options="transpose: true")), "--widen A=6"),
    "Deconvolution": (net(layer("Deconvolution", "data -> z", f"convolution_param {{ num_output: 2 kernel_size: 2 {FILLED} }}", "A")), "--widen A=3"),
    "a layer with no filler": (net(conv("data -> a", 2) + layer("Convolution", "a -> z", "convolution_param { num_output: 2 kernel_size: 1 bias_filler { value: 1 } }", "A") + chain("z", "relu")), "--widen A=6"),
    "insertion after a ReLU": (BLOCK, "--insert A"),
    "wider insertion where values are signed": (RESIDUAL, "--insert eltwise_z=5"),
    "insertion among vectors": (net(linear("data -> z", 3, name="A") + chain("z", "leaky")), "--insert A=8 --widen A=4"),
}
# fmt: on


def trained(text, settings=SETTINGS):
    return run(f"train -solver {write_solver(settings, text)}")


def scores_at_5(log):
    return log[log.index("Iteration 5, Testing net (#0)") :][:2]


def weights(stem):
    return {key.partition(" ")[2]: array for key, array in stored(stem).items() if key[0].isdigit()}


@pytest.mark.parametrize("name", CASES)
def test_the_function_is_kept_and_every_new_unit_learns(name):
    text, flags = CASES[name]
    log = trained(text)
    run(f"{LEAP} {flags}")
    assert_same_log(scores_at_5(run(f"{CARRY_ON} --set weight_decay=0")), scores_at_5(log), 1e-5)
    before, start, end = (
        weights("run_iter_5"),
        weights("wide/leap_iter_5"),
        weights("wide/leap_iter_10"),
    )
    grown = [key for key in start if key not in before or start[key].shape != before[key].shape]
    assert grown
    for key in grown:
        moved = start[key] != end[key]
        for axis in range(min(moved.ndim, 2) - (key == "last 0")):
            assert moved.swapaxes(0, axis).reshape(moved.shape[axis], -1).any(1).all(), key


@pytest.mark.parametrize("name", CASES)
def test_caffe_gives_the_same_test_loss_and_resumes(name):
    text, flags = CASES[name]
    trained(text)
    run(f"{LEAP} {flags}")
    reads = ["net.prototxt", "wide/net.prototxt"]
    before = judge.tool(
        "caffe test -model net.prototxt -weights run_iter_5.caffemodel -iterations 3", reads
    )
    after = judge.tool(
        "caffe test -model wide/net.prototxt -weights wide/leap_iter_5.caffemodel -iterations 3",
        reads,
    )
    assert_same_log(after, before, 1e-4)
    assert "Iteration 9, lr = 0.1" in judge.tool(f"caffe {CARRY_ON}", reads)


def test_history_is_carried_over():
    trained(BLOCK)
    run(f"{LEAP} --widen A=5")
    old, new = stored("run_iter_5"), stored("wide/leap_iter_5")
    for key in (key for key in old if key.startswith("history")):
        assert np.array_equal(
            new[key],
            np.pad(
                old[key], [(0, b - a) for a, b in zip(old[key].shape, new[key].shape, strict=True)]
            ),
        )
    assert new["iteration and step"].tolist() == [5, 0]


def test_reinit_refills_just_the_changed_layers():
    trained(BLOCK)
    run(f"{LEAP} --widen B=5 --reinit")
    old, new = weights("run_iter_5"), weights("wide/leap_iter_5")
    assert np.array_equal(new["A 0"], old["A 0"])
    assert not np.isin(new["B 0"], old["B 0"]).any()
    assert new["last 0"].all()
    assert not stored("wide/leap_iter_5")["history 6"].any()


def test_reinit_passes_a_layer_that_mixes_channels():
    trained(NORMALISED)
    run(f"{LEAP} --widen A=5 --reinit")
    assert run(CARRY_ON)[-1] == "Optimization Done."


def test_freeze_trains_just_the_changed_layers():
    trained(BLOCK, "momentum: 0.9 snapshot: 5")
    run(f"{LEAP} --widen B=5 --freeze")
    run(CARRY_ON)
    start, end = weights("wide/leap_iter_5"), weights("wide/leap_iter_10")
    assert {key.split()[0] for key in start if not np.array_equal(start[key], end[key])} == {
        "B",
        "last",
        "batchnorm_a",
    }


def test_inline_and_separate_nets_are_all_widened(monkeypatch):
    Path("other.prototxt").write_text(BLOCK)
    trained(BLOCK, f'{SETTINGS} train_net_param {{ {BLOCK} }} test_net: "other.prototxt"')
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    run(
        "leap-out -solver ../solver.prototxt -snapshot ../run_iter_5.solverstate --out wide --widen B=5 --set max_iter=6"
    )
    (test_net,) = read_solver("wide/solver.prototxt").param.test_net
    assert [
        each.convolution_param.num_output
        for each in read_net(test_net).param.layer
        if each.name == "B"
    ] == [5]
    run(CARRY_ON)
    assert weights("wide/leap_iter_6")["B 1"].shape == (5,)


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        (
            RESIDUAL,
            "--widen B=4",
            '"eltwise_z": Eltwise cannot follow a widening unless its other bottoms',
        ),
        (NORMALISED, "--widen A=4", '"lrn_z": LRN cannot follow'),
        (
            net(conv("data -> a", 4, name="A") + conv("a -> z", 2, "kernel_size: 1 group: 2")),
            "--widen A=6",
            '"convolution_z": Convolution cannot follow a widening with groups',
        ),
        (BLOCK, "--widen last=9", '"softmaxwithloss_loss": SoftmaxWithLoss cannot follow'),
        (BLOCK, "--widen relu_a=9", "no width of its own"),
        (BLOCK, "--widen A=2", "cannot narrow"),
        (BLOCK, "--widen A=3", "nothing would change"),
        (BLOCK, "--widen lats=9", 'did you mean "last"'),
        (SMALL_NET, "--insert data_data", "a single top"),
    ],
)
def test_refusal(text, flags, cause):
    trained(text)
    assert cause in refusal(f"{LEAP} {flags}")
    assert not Path("wide").exists()


def test_a_folder_in_use_is_left_alone():
    trained(BLOCK)
    assert "is not empty" in refusal(f"{LEAP} --widen A=4 --out .")


def test_comments_carry_over():
    body = "# narrow\n" + conv("data -> a", 3, name="A") + "# next\n" + conv("a -> z", 3)
    trained(net(body), f"{SETTINGS}  # often")
    run(f"{LEAP} --insert A")
    text = Path("wide/net.prototxt").read_text()
    assert text.count("#") == 2
    assert '# narrow\nlayer {\n  name: "A"' in text
    assert '# next\nlayer {\n  name: "convolution_z"' in text
    assert "test_interval: 5  # often\n" in Path("wide/solver.prototxt").read_text()
