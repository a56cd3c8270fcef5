"""The `caffe` command: a real Caffe's if one is on the PATH, and otherwise `caffe-compat`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from . import main as our_main

# In the help of Caffe's program, and of its forks'. Our launchers and pyenv's shims lack it.
_SIGN = b"command line brew"


def main() -> int:
    real = None if os.environ.get("CAFFE_COMPAT_FIRST") else _real_caffe()
    if not real:
        return our_main()
    command = [real, *sys.argv[1:]]
    if os.name == "nt":  # where exec would return to the shell at once
        return subprocess.call(command)
    os.execv(real, command)


def _real_caffe() -> str | None:
    found = filter(None, (shutil.which("caffe", path=folder) for folder in os.get_exec_path()))
    return next((x for x in found if os.access(x, os.R_OK) and _SIGN in Path(x).read_bytes()), None)
