"""What one run of an experiment has done so far, kept in its folder."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean

from ..errors import CaffeError
from ..files import write_atomically

_FILE = "record.json"


@dataclass
class Record:
    fingerprint: str  # of everything that decides the result
    precision: str
    device: str
    tests: dict[int, float] = field(default_factory=dict)  # accuracy in percent, by iteration
    seconds: float = 0
    finished: bool = False
    version: int = 1

    @property
    def iterations(self) -> int:
        """As far as its last test."""
        return max(self.tests, default=0)

    @property
    def best(self) -> float:
        return max(self.tests.values())

    @property
    def last_ten(self) -> float:
        return fmean(self.tests[iteration] for iteration in sorted(self.tests)[-10:])

    def save(self, folder: Path) -> None:
        write_atomically(folder / _FILE, [json.dumps(asdict(self)).encode()])

    @classmethod
    def load(cls, folder: Path) -> "Record | None":
        if not (folder / _FILE).exists():
            return None
        try:
            record = cls(**json.loads((folder / _FILE).read_bytes()))
            record.tests = {int(iteration): score for iteration, score in record.tests.items()}
        except (ValueError, TypeError, AttributeError):
            raise CaffeError(
                f"{folder / _FILE} is damaged; remove {folder} to start again"
            ) from None
        return record

    def or_earlier(self, folder: Path) -> "Record":
        """The folder's record of this same run if it has one, and otherwise this."""
        earlier = self.load(folder) or self
        if earlier.fingerprint != self.fingerprint:
            cause = "holds a run with another net, solver or precision"
            raise CaffeError(f"{folder} {cause}; remove it, or choose another --out")
        return earlier
