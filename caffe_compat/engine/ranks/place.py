"""This process's place in a run, from the variables that torchrun and our own launcher set."""

import os
import signal
import threading
import time
from dataclasses import dataclass

LAUNCHER_VARIABLE, STORE_VARIABLE = "CAFFE_COMPAT_LAUNCHER", "CAFFE_COMPAT_STORE"


@dataclass(frozen=True)
class Place:
    rank: int = 0
    count: int = 1
    local_rank: int = 0  # among the ranks of this machine
    local_count: int = 1

    def variables(self) -> dict[str, str]:
        return dict(zip(_VARIABLES, map(str, vars(self).values()), strict=True))


_VARIABLES = {"RANK": 0, "WORLD_SIZE": 1, "LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 1}


def given_place() -> Place | None:
    """None unless a launcher started this process."""
    if "RANK" not in os.environ or "WORLD_SIZE" not in os.environ:
        return None
    return Place(*(int(os.environ.get(name, unset)) for name, unset in _VARIABLES.items()))


def follow_launcher() -> None:
    """Take the launcher's death as SIGTERM, since nothing would be left to stop this process."""
    if LAUNCHER_VARIABLE not in os.environ and "TORCHELASTIC_RUN_ID" not in os.environ:
        return
    launcher = int(os.environ.get(LAUNCHER_VARIABLE, os.getppid()))

    def watch() -> None:
        while os.getppid() == launcher:
            time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
