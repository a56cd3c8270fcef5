"""The queue of tools/gpu-check: its order, its limits, resuming, and not repeating."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from caffe_compat.papers import experiments as listing
from caffe_compat.papers.experiments import Experiment
from tools.figures import ROOT, store
from tools.figures.kinds import CPU, Finding, Speed, Suite, code_digest
from tools.gpu_queue import jobs, outcomes, parcel, schedule
from tools.gpu_queue import site as sites
from tools.gpu_queue.jobs import Bench, Paper, Probe, Unavailable
from tools.gpu_queue.loop import Queue
from tools.gpu_queue.site import Failed, OutOfTime, Site
from tools.probes.__main__ import PROBES

from ..nets import run, write_solver

SETTINGS = "max_iter: 24 test_iter: 4 test_interval: 2 snapshot: 4"


class Card(Site):
    """One whose clock moves only as jobs spend time, and which runs commands in this process."""

    def __init__(self, name="card"):
        super().__init__(Path(name), Path(name, "log.txt"))
        self.now, self.started, self.steps = 0, [], 0
        Path(name, "out").mkdir(parents=True)

    def call(self, listed, seconds=10**6, lease=10**6, filed=()):
        self.deadline, self.started, self.steps = self.now + seconds, [], 0
        self.queue = Queue(listed, filed, self, self.work / "out")
        self.well = self.queue.work(self.now + lease, lambda: self.now)
        return self.started

    def caffe_compat(self, *words):
        if words[0] == "reproduce":
            command = " ".join(map(str, words)).replace(" -gpu 0", "")
            self.steps += sum(", lr = " in line for line in run(command))


@dataclass
class Work:
    name: str
    left: float
    resumes: bool = True
    fault: Exception | None = None

    def is_done(self, results, site):
        return any(result.row == self.name for result in results)

    def seconds(self, site):
        return self.left

    def run(self, site):
        site.started.append(self.name)
        if self.fault:
            raise self.fault
        spent = min(self.left, site.deadline - sites.STOP_SECONDS - site.now)
        site.now, self.left = site.now + spent, self.left - spent
        if self.left:
            raise OutOfTime
        return Speed(device="card", row=self.name, software="", code="", timings={})


def test_the_order_of_worth_covers_every_experiment():
    listed = schedule.jobs()
    names = [job.name for job in listed]
    assert names[:18] == [
        "simplenet-released bf16 to 60000",
        "tests",
        "speed of SimpleNet train 100 bf16",
        "speed of SimpleNet train 100 tf32",
        "first-step of simplenet-released bf16",
        "profile of SimpleNet bf16",
        "whole-run of simplenet-fast bf16",
        "simplenet-slim-cifar10 tf32",
        "speed of ResNet-50 train 128 bf16",
        "speed of GoogLeNet train 128 bf16",
        "matrix-products of SimpleNet bf16",
        "epilogues of SimpleNet bf16",
        "cudnn-plans of SimpleNet bf16",
        "tiles of SimpleNet bf16",
        "simplenet-released bf16 to 110000",
        "simplenet-released tf32 to 110000",
        "simplenet-cifar10 bf16",
        "simplenet-cifar10-leap-out bf16",
    ]
    assert {"speed of LeNet test 4 bf16", "speed of ResNet-18 train 128 bf16 jpeg"} <= set(names)
    assert {job.probe for job in listed if isinstance(job, Probe)} == set(PROBES)
    assert len(set(names)) == len(names)
    covered = {job.experiment for job in listed if isinstance(job, Paper)}
    assert covered == set(listing.experiments()) - {"simplenet-digits"}


def test_a_call_fills_its_time_and_the_next_carries_on():
    card, listed = (
        Card(),
        [Work("a", 400), Work("whole", 300, False), Work("b", 500), Work("c", 99)],
    )
    assert (card.call(listed, 600), card.now) == (["a", "b"], 590)
    assert [result.row for result in store.read_bundle(Path("card/out"))] == ["a"]
    assert card.call(listed, 650) == ["whole", "b"]  # and too little is left to begin another
    assert card.call(listed, 600) == ["c"]
    assert card.call(listed, 600) == []


def test_what_can_end_before_the_card_goes_back_comes_first():
    assert Card().call([Work("long", 900), Work("short", 200)], 500, lease=500) == ["short", "long"]


def test_a_failure_waits_for_new_code_and_missing_data_for_the_next_call(monkeypatch):
    card = Card()
    listed = [
        Work("bad", 9, fault=Failed()),
        Work("unfed", 9, fault=Unavailable()),
        Work("good", 9),
    ]
    assert (card.call(listed), card.well) == (["bad", "unfed", "good"], False)
    assert (card.call(listed), card.well) == (["unfed"], True)
    monkeypatch.setattr("tools.gpu_queue.loop.code_digest", lambda: "new")
    assert card.call(listed) == ["bad", "unfed"]


def test_filed_results_are_not_handed_back_again():
    card, listed = Card(), [Work("a", 9)]
    card.call(listed)
    filed = [replace(result, commit="abc") for result in store.read_bundle(Path("card/out"))]
    assert card.call(listed, filed=filed) == store.read_bundle(Path("card/out")) == []


@pytest.mark.parametrize(("code", "done"), [(code_digest(), True), ("earlier", False)])
def test_tests_speeds_and_probes_are_due_when_the_code_has_changed(code, done):
    setup = {"device": "card", "software": "", "code": code}
    results = [Suite(**setup, passed=1, skipped=0, failed=[]), Speed(**setup, row="r", timings={})]
    results.append(Finding(**setup, probe="p of net bf16", figures={}))
    listed, card = [jobs.Tests(), Bench("r"), Probe("p", "net", 1)], Card()
    assert [job.is_done(results, card) for job in listed] == [done] * 3
    assert not any(job.is_done(results, card) for job in (Bench("other"), Probe("p", "other", 1)))


@pytest.fixture
def small(monkeypatch):
    subject = Experiment("small", "", write_solver(SETTINGS), "digits")
    monkeypatch.setitem(listing.experiments(), "small", subject)
    return Paper("small", 1, "fp32", until=10), Paper("small", 1, "fp32")


def test_a_run_is_shared_carried_to_another_machine_and_due_when_its_files_change(
    small, monkeypatch
):
    monkeypatch.setattr(parcel, "PIECE_BYTES", 4000)
    first, second, unbroken = Card("first"), Card("second"), Card("unbroken")
    first.call(small[:1])
    assert "packed, at iteration 10" in parcel.pack(first.work, first.work / "out")
    parcel.unpack(first.work / "out", second.work)
    second.call(small, filed=store.read_bundle(first.work / "out"))
    unbroken.call(small)
    assert (first.steps, second.steps, unbroken.steps) == (10, 14, 24)
    (ours,), (whole,) = (store.read_bundle(card.work / "out") for card in (second, unbroken))
    assert ours.tests == whole.tests

    assert all(job.is_done([ours], second) for job in small)
    pinned = replace(small[0], pinned=True)
    assert ours.device == CPU and not pinned.is_done([ours], second)
    assert pinned.is_done([replace(ours, device="card")], second)
    write_solver(SETTINGS.replace("24", "12"))
    second.call(small, filed=[ours])
    assert second.steps == 12


def test_a_process_is_stopped_at_the_deadline(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    site = Site(Path(), Path("log.txt"))
    with pytest.raises(Failed, match="status 1\n    no good"):
        site.python("-c", "exit('no good')")
    site.deadline = time.monotonic() + sites.STOP_SECONDS + 0.5
    with pytest.raises(OutOfTime):
        site.python("-c", "import time; time.sleep(30)")
    assert time.monotonic() < site.deadline


def test_the_tests_carry_on_from_those_that_have_an_outcome():
    Path("test_it.py").write_text(
        "def test_a(): assert 0\ndef test_ab(): assert 0\ndef test_c(): pass"
    )
    Path("notes").write_text("passed test_it.py::test_a\n")
    words = [sys.executable, "-m", "pytest", "-p", outcomes.__name__, "--outcomes=notes"]
    env = os.environ | {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    subprocess.run(words, env=env, capture_output=True)
    assert list(outcomes.read(Path("notes")).values()) == ["passed", "failed", "passed"]
