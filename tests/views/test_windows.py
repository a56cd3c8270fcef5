import math
from itertools import pairwise

import numpy as np
import pytest
from scipy import signal, stats

from caffe_compat.views.monitor.logs import read_runs
from caffe_compat.views.monitor.windows import (
    Window,
    default_windows,
    difference,
    mean_over,
    window_means,
)

from ..nets import SHARED, needs_corpus, refusal, run
from .test_plot import losses, write_log


@needs_corpus
@pytest.mark.parametrize(
    ("log", "start", "end", "expected"),
    [
        ("cifar10_94.75", 40_000, 50_000, "0.8047 0.581 0.383"),
        ("cifar10_94.75", 55_000, 60_000, "0.9263 0.2215 0.0738"),
        ("cifar10_94.75", 100_000, 110_000, "0.9396 0.190 0.0129"),
        ("cifar10_94.75", 150_000, 160_000, "0.9427 0.181 0.0078"),
        ("cifar10_94.75", 280_000, 297_000, "0.9466 0.176 0.0058"),
        ("cifar10_slim_91.98", 34_000, 40_000, "0.8994 0.309 0.178"),
        ("cifar10_slim_91.98", 60_000, 72_000, "0.9192 0.274 0.0666"),
        ("mnist_slim_99.72", 34_000, 39_000, "0.9970 0.0123 0.0027"),
        ("mnist_99.75", 10_000, 20_000, "0.9971 0.0141 0.0088"),
    ],
)
def test_the_windows_of_simplenets_authors(log, start, end, expected):
    (found,) = read_runs([SHARED / f"papers/logs/{log}.log.xz"])
    means = window_means(found, Window(start, end))
    labels = "test accuracy", "test loss", "train loss"
    for label, figure in zip(labels, expected.split(), strict=True):
        assert f"{means[label].value:.{len(figure) - 2}f}" == figure


@pytest.mark.parametrize("count", [2, 3, 4])
def test_the_interval_is_students_on_the_quarters(count):
    values = [1, 3, 2, 8, 5, 5, 0, 1][: 2 * count]
    mean = mean_over({0: 99, **dict(enumerate(values, 1)), 9: 99}, Window(0, 8))
    quarters = np.reshape(values, (-1, 2)).mean(1)
    margin = stats.t.ppf(0.975, count - 1) * stats.sem(quarters)
    assert mean == pytest.approx((np.mean(values), margin, 2 * count), rel=1e-3)


@pytest.mark.parametrize(("correlation", "share"), [(0, 0.95), (0.5, 0.93), (0.7, 0.89)])
def test_how_often_the_interval_of_twenty_tests_holds_the_true_mean(correlation, share):
    noise = np.random.default_rng(0).normal(size=(4000, 60))
    series = signal.lfilter([1], [1, -correlation], noise).tolist()
    means = [mean_over(dict(enumerate(each, 1)), Window(40, 60)) for each in series]
    assert np.mean([abs(m.value) <= m.margin for m in means]) == pytest.approx(share, abs=0.01)


def test_too_few_values_and_those_that_are_not_finite():
    assert mean_over({1: 2}, Window(1, 9)) is None
    assert mean_over({1: 2, 2: 4}, Window(0, 100)) == (3, None, 2)
    assert mean_over({1: 2, 2: math.inf}, Window(0, 2), geometric=True) == (math.inf, None, 2)


def test_a_training_loss_has_a_geometric_mean_while_it_is_positive():
    (found,) = read_runs([write_log(*losses(i1=1, i2=4, i3=0))])
    assert window_means(found, Window(0, 2))["train loss"].value == pytest.approx(2)
    assert window_means(found, Window(0, 3))["train loss"].value == pytest.approx(5 / 3)


def test_a_drift_that_two_runs_share_is_no_difference():
    dense, sparse = ({i: 1000 / i for i in range(step, 801, step)} for step in (10, 100))
    assert difference(dense, sparse, Window(0, 800)) == (0, 0, 8)
    higher = {i: value + 1 for i, value in sparse.items()}
    assert difference(higher, dense, Window(0, 800)) == pytest.approx((1, 0, 8))
    assert difference({100: 1}, dense, Window(0, 800)) is None


def falling(path, start, end, step):
    lines = (f"Iteration {i}, loss = {1 / (i + 1)}" for i in range(start, end + 1, step))
    return write_log(*lines, path=path)


@pytest.mark.parametrize(
    ("runs", "edges"),
    [
        ([(0, 10_000, 100)], [0, 2000, 4000, 6000, 8000, 10_000]),
        ([(0, 1000, 100)], [0, 400, 800, 1000]),
        ([(0, 9000, 10), (1900, 4100, 10)], [1900, 2400, 2800, 3200, 3600, 4100]),
        ([(0, 40, 10), (0, 120, 10), (0, 900, 10)], [0, 40, 80, 120]),
        ([(0, 40, 10), (80, 120, 10)], [0, 40, 80, 120]),
        ([(5, 5, 1)], [5]),
    ],
)
def test_default_windows(runs, edges):
    found = read_runs([falling(f"{i}.log", *each) for i, each in enumerate(runs)])
    assert default_windows(found) == list(pairwise(edges))


def test_the_table_of_two_runs(capsys):
    def log(path, scores):
        lines = (
            f"Iteration {i}, Testing net\nTest net output #0: acc = {x}\nIteration {i}, loss = {4 ** (i % 2)}"
            for i, x in enumerate(scores, 1)
        )
        return write_log(*lines, path=path)

    log("a.log", [0.1, 0.2, 0.3, 0.4, 0.5, 0.5, 0.5, 0.5])
    log("b\x1b.log", [0.2, 0.3, 0.4, 0.51, 0.4, 0.6])
    run("plot a.log b\x1b.log -o a.csv --window 0:4 --window 4-8")
    assert capsys.readouterr().out.splitlines()[:8] == [
        "iterations  run           test acc            train loss",
        "----------  ------------  ------------------  ----------",
        "0 to 4      a             0.25 ± 0.21         2.0 ± 2.8",
        r"0 to 4      b\x1b         0.35 ± 0.21         2.0 ± 2.8",
        "0 to 4        difference  +0.1025 ± 0.0080 *  +0 ± 0",
        "4 to 8      a             0.5 ± 0             2.0 ± 2.8",
        r"4 to 6      b\x1b         0.5 ± 1.3           2 ± 19",
        "4 to 6        difference  +0.0 ± 1.3          +0 ± 0",
    ]


def test_a_window_that_holds_nothing_is_an_error():
    error = refusal(f"plot {falling('a.log', 0, 40, 10)} --window 1,000:2,000")
    assert error == "nothing was logged in the window 1,000 to 2,000; a has 0 to 40"
