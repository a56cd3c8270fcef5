"""The SimpleNet authors' own files, unedited, on the real data."""

import lzma
import re
import runpy
import shutil
from pathlib import Path

import pytest

from caffe_compat import TRAIN
from caffe_compat.papers.experiments import experiment
from caffe_compat.papers.windows import LABELS, logged_means
from caffe_compat.proto.definitions import read_caffemodel, read_net

from ..nets import SHARED, loaded, make_project, needs_corpus, run

pytestmark = needs_corpus

FILES = SHARED / "corpus/Coderx7-SimpleNet"


def prepare(name):
    pytest.importorskip("PIL")
    runpy.run_path(str(SHARED / "data/unpack.py"))[f"write_{name}"](Path("published"))
    run(f"data {name} --from published")


def test_the_cifar10_solver_prints_what_caffe_prints():
    prepare("cifar10")
    shutil.copy(FILES / "cifar10_94.75_train_test.prototxt", "examples/cifar10/train_val.prototxt")
    log = "\n".join(
        run(
            f"train -solver {FILES}/cifar10_94.75_solver.prototxt --set display=1 --set max_iter=3 --set test_iter=5 --set solver_mode=CPU"
        )
    )
    assert "    Test net output #0: accuracy = 0.1\n" in log
    assert float(re.search(r"Test net output #1: loss = (\S+)", log)[1]) == pytest.approx(
        78.6028, rel=1e-5
    )
    caffes = [
        pytest.approx(2.50448, rel=1e-5),
        pytest.approx(3.35055, rel=1e-3),
        pytest.approx(2.90207, rel=1e-2),
    ]
    assert list(map(float, re.findall(r"iters\), loss = (\S+)", log))) == caffes


def test_the_slim_mnist_model_scores_what_it_does_in_caffe():
    prepare("mnist")
    net = read_caffemodel(FILES / "mnist_slim.caffemodel").param
    for layer in net.layer:  # the train net, turned into a test net
        for field in "blobs", "phase", "include", "batch_norm_param":
            layer.ClearField(field)
    source = net.layer[0]
    source.data_param.source, source.data_param.batch_size = "examples/mnist/mnist_test_lmdb", 100
    source.transform_param.CopyFrom(
        type(source.transform_param)(mean_value=[33.318], scale=0.012728)
    )
    Path("net.prototxt").write_text(str(net))
    log = run(f"test -model net.prototxt -weights {FILES}/mnist_slim.caffemodel -iterations 100")
    assert [line.rpartition(" = ")[2] for line in log if line.startswith("accuracy")] == ["0.9972"]


LOGS = {
    "simplenet-released": "cifar10_94.75",
    "simplenet-slim-cifar10": "cifar10_slim_91.98",
    "simplenet-slim-mnist": "mnist_slim_99.72",
}


@pytest.mark.parametrize("name", LOGS)
def test_the_windows_are_those_of_the_authors_logs(name):
    windows = experiment(name).windows
    means = logged_means(SHARED / f"papers/logs/{LOGS[name]}.log.xz", windows, int)
    for window in windows:
        for figure in LABELS:
            stated, found = getattr(window, figure), means[window.end][figure].value
            assert stated == pytest.approx(
                found, **{"abs": 0.0051} if figure == "accuracy" else {"rel": 0.005}
            )


@pytest.mark.parametrize("data", ["cifar10", "mnist"])
def test_the_slim_nets_compute_what_the_logs_nets_do(data):
    make_project()
    ours = read_net(f"prototxt/simplenet/slim_{data}.prototxt").param
    log = SHARED / f"papers/logs/{LOGS[f'simplenet-slim-{data}']}.log.xz"
    text = lzma.decompress(log.read_bytes()).decode()
    Path("log.prototxt").write_text(re.search(r"(?s)net from parameters:(.*?)\nI\d{4} ", text)[1])
    theirs = read_net("log.prototxt").param
    theirs.layer[0].CopyFrom(ours.layer[0])
    found = []
    for param in ours, theirs:
        param.layer[0].data_param.batch_size = 2
        Path("net.prototxt").write_text(str(param))
        net = loaded("net.prototxt", phase=TRAIN, seed=1)
        found.append(
            (
                net()["loss"],
                [(each.lr_mult, each.decay_mult) for each in net.learnables if each.lr_mult],
            )
        )
    assert found[0] == found[1]
