"""The probes of the GPU queue, tried on the CPU."""

import pytest
import torch

from caffe_compat.engine import product
from tools.figures.kinds import Finding, Result
from tools.figures.tables import Tables
from tools.probes import epilogues, start, step_profile, variations
from tools.probes.subject import Subject

from ..engine.cases import net
from ..engine.rehearsal import rehearse
from ..nets import assert_close, conv, write_solver

pytest.importorskip("triton")


@pytest.fixture
def subject():
    text = net(conv("data -> b", 4) + conv("b -> a", 3, "kernel_size: 1"))
    return Subject(write_solver("display: 0", text))


def test_overlapping_kernels_count_once():
    assert step_profile.covered([(5, 6), (0, 3), (1, 2), (2, 4)]) == 5


def test_a_profile_sets_the_convolutions_apart(subject, monkeypatch):
    rehearse(monkeypatch, kernels=False)
    figures = step_profile.step_profile(subject)
    assert figures["with a convolution running, ms"] >= figures["convolution aten::convolution, ms"]
    assert figures["with only other kernels running, ms"] > 0


def test_a_call_within_another_is_timed_once():
    watch = start.Stopwatch(iter([0, 1, 3, 7, 15]).__next__)
    watch.timing("outer", watch.timing("inner", lambda: None))()
    assert watch.seconds == {"the rest": 1, "outer": 10, "inner": 4}


def test_the_first_step_is_taken_apart(subject):
    figures = start.first_step(subject)
    assert {"building the nets, s", "loading the data, s", "the rest of the checks, s"} < set(
        figures
    )


def test_matrix_products_train_as_convolutions_do(subject, monkeypatch):
    def trained():
        solver = subject.solver()
        solver.iterate()
        return solver.arena.history[0]

    rehearse(monkeypatch)
    expected, convolve, kernels = trained(), product._convolution_gradient, set()

    def noting(layer, *args, **options):
        kernels.update(layer.kernel)
        return convolve(layer, *args, **options)

    monkeypatch.setattr(product, "_convolution_gradient", noting)
    with variations.as_matrix_products():
        assert_close(trained(), expected, 1e-5)
    assert kernels == {3}


@torch.no_grad()
def test_the_forms_of_an_epilogue_agree(subject, monkeypatch):
    rehearse(monkeypatch)
    solver = subject.solver()
    layer = next(filter(variations.is_matrix_product, solver.net.sequence))
    forms = epilogues.forms(layer, (2, 4, 3, 3), solver.engine)
    assert_close(variations.rows(forms["ours"]()), forms["1 x 1 only, fused by cuBLAS"](), 1e-5)


def test_a_finding_is_filed_and_shows_its_chief_figures():
    figures = dict(zip("dcba", (1.23456, 2, 3, 4), strict=True))
    finding = Finding(device="card", software="torch", code="", probe="p", figures=figures)
    _, row = Tables([Result.from_data(finding.as_data())]).probes()
    assert row == ("p", "d: 1.235; c: 2; b: 3", "card, torch", "")
