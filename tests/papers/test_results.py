"""The results kept as data, and the docs' tables of them."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from caffe_compat import CaffeError
from caffe_compat.papers import experiments as listing
from caffe_compat.papers.experiments import Experiment, LoggedWindow
from tools.figures import store
from tools.figures.tables import PAGES, Tables

from ..nets import run, write_solver

SETTINGS = "max_iter: 24 test_iter: 4 test_interval: 2"
FOLDER = Path("runs/small/seed-6")


@pytest.fixture
def small(monkeypatch):
    window = LoggedWindow(0, 8, 41.5, 1.25, 0.5)
    subject = Experiment(
        "small", "", write_solver(SETTINGS), "digits", published=50, windows=(window,)
    )
    monkeypatch.setitem(listing.experiments(), "small", subject)
    Path("results").mkdir()


def table(name):
    Path("page.md").write_text(f"<!-- table: {name} -->\n| old |\n\nText | more\n")
    page = Tables(store.load(Path("results"))).page(Path("page.md"))
    assert "old" not in page.split() and page.endswith("|\n\nText | more\n")
    return page


def test_the_docs_tables_are_those_of_the_results():
    results = store.load(store.FILED)
    tables = Tables(results)
    for page in PAGES:
        assert page.read_text("utf-8") == tables.page(page), "run tools/results"
    assert all(each.commit and (store.FILED / f"{each.name}.json").exists() for each in results)
    named = set(re.findall(r"(?m)^\| `(\S+)` \|", PAGES[0].read_text("utf-8")))
    assert named == set(listing.experiments())


def test_a_shortened_run_is_filed_with_its_flags(small):
    run("reproduce small --set max_iter=10 --set base_lr=0.002")
    with pytest.raises(CaffeError, match="Give the --set"):
        store.read_run(FOLDER, [], None)
    result = store.read_run(FOLDER, ["base_lr=0.002"], None)
    store.file(replace(result, commit="abc1234"), Path("results"))
    best, flags = max(result.tests.values()), "`--set base_lr=0.002`, `--set max_iter=10`"
    assert f"| `small` | 50 | {best:.2f} ({best - 50:+.2f}) |" in table("simplenet")
    assert f"| 10 | fp32 on the CPU, seed 6, {flags} |" in table("simplenet")
    mean = sum(result.tests[str(i)] for i in (2, 4, 6, 8)) / 4
    assert f"{flags}, at abc1234 | {mean:.2f} ± " in table("windows")


def test_a_run_stops_counting_when_its_files_change(small):
    run("reproduce small --until 2")
    store.file(store.read_run(FOLDER, [], None), Path("results"))
    assert "`small`" not in table("earlier")
    write_solver(SETTINGS.replace("24", "20"))
    assert "| `small` | 50 | not run |" in table("simplenet")
    assert "`small`" in table("earlier")
    run("reproduce small --out later --until 2 --set random_seed=9")
    store.file(store.read_run(Path("later/small/seed-9"), [], None), Path("results"))
    assert [each.seed for each in store.load(Path("results"))] == [9]
    assert "seed 9" in table("simplenet")
