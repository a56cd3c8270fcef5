"""A folder of results, one JSON file each, and the bundle in which several travel."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from caffe_compat.errors import CaffeError
from caffe_compat.files import write_atomically
from caffe_compat.papers.experiments import experiment
from caffe_compat.papers.record import Record
from caffe_compat.papers.reproduce import Options, Run

from . import ROOT
from .kinds import Result, Training

FILED = ROOT / "results"
BUNDLE = "results.json"


def load(folder: Path) -> list[Result]:
    return [Result.from_data(json.loads(p.read_bytes())) for p in sorted(folder.glob("*.json"))]


def file(result: Result, folder: Path) -> None:
    """A run also takes the place of its experiment's runs of earlier files."""
    if isinstance(result, Training):
        for other in load(folder):
            is_alike = isinstance(other, Training) and other.experiment == result.experiment
            if is_alike and not other.is_current():
                (folder / f"{other.name}.json").unlink()
    write(result, folder)


def write(result: Result, folder: Path) -> None:
    lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in result.as_data().items())
    text = "{\n" + ",\n".join(lines) + "\n}\n"
    write_atomically(folder / f"{result.name}.json", [text.encode()])


def read_bundle(folder: Path) -> list[Result]:
    if not (folder / BUNDLE).exists():
        return []
    return list(map(Result.from_data, json.loads((folder / BUNDLE).read_bytes())))


def write_bundle(results: Iterable[Result], folder: Path) -> None:
    write_atomically(folder / BUNDLE, [json.dumps([r.as_data() for r in results]).encode()])


def read_run(folder: Path, settings: Sequence[str], pretrained: str | None) -> Training:
    """The run in `OUT/NAME/seed-N`. Its record must bear out the settings.

    A `max_iter` need not be among them, since the last test tells it.
    """
    if not (record := Record.load(folder)) or not record.tests:
        raise CaffeError(f"{folder} holds no record of a test")
    subject, seed = experiment(folder.parent.name), int(folder.name.removeprefix("seed-"))
    for tried in settings, [*settings, f"max_iter={record.iterations}"]:
        options = Options(
            folder.parents[1], None, pretrained if subject.pretrained else None, tried
        )
        first_seed = Run(subject, 0, options).definition.param.random_seed
        run = Run(subject, seed - first_seed, options)
        if run.fingerprint(record.precision) == record.fingerprint:
            return Training.of(run, record)
    raise CaffeError(
        f"{folder} is not a run of today's {subject.solver} with these flags. "
        "Give the --set and --pretrained that it was run with"
    )
