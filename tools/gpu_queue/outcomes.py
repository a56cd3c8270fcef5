"""A pytest plugin that notes each test's outcome in a file, and leaves out those already there."""

from pathlib import Path

import pytest


def read(path: Path) -> dict[str, str]:
    """By test. A failure in teardown follows, and so replaces, the pass before it."""
    lines = path.read_text("utf-8").splitlines() if path.exists() else []
    return {test: outcome for outcome, _, test in (line.partition(" ") for line in lines)}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--outcomes")  # as text, since xdist cannot send its workers a Path
    parser.addoption("--only-first", type=int)


def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config, "workerinput"):  # workers send their reports to the controller
        config.pluginmanager.register(_Notes(Path(config.option.outcomes)))


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    known = read(Path(config.option.outcomes))
    items[:] = [item for item in items[: config.option.only_first] if item.nodeid not in known]


class _Notes:
    def __init__(self, path: Path) -> None:
        self.path = path

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            with self.path.open("a", encoding="utf-8") as file:
                print(report.outcome, report.nodeid, file=file)
