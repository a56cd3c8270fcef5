"""This process's place in a run, from the variables that torchrun and our own launcher set."""

import os
from dataclasses import astuple, dataclass

_VARIABLES = (
    *("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    *("CAFFE_COMPAT_LAUNCHER", "CAFFE_COMPAT_STORE"),
)


@dataclass(frozen=True)
class Place:
    rank: int = 0
    count: int = 1
    local_rank: int = 0  # among the ranks of this machine
    local_count: int = 1
    launcher: int = 0  # the id of the process that watches over this one, if any does
    store: str = ""  # the file in which the ranks meet, if our own launcher started them

    def variables(self) -> dict[str, str]:
        return dict(zip(_VARIABLES, map(str, astuple(self)), strict=True))


def given_place() -> Place | None:
    """None unless this process was started as a rank."""
    if "RANK" not in os.environ or "WORLD_SIZE" not in os.environ:
        return None
    unset = Place(launcher=os.getppid() if "TORCHELASTIC_RUN_ID" in os.environ else 0)
    *numbers, store = (os.environ.get(name, value) for name, value in unset.variables().items())
    rank, count, local_rank, local_count, launcher = map(int, numbers)
    return Place(rank, count, local_rank, local_count, launcher, store)
