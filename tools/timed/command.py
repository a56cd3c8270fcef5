"""Our command line, for timing by its log: command.py resident|streamed|jpeg ARGUMENTS..."""

import sys

from laps import report_gpu_memory

import caffe_compat.solver.solver  # noqa: F401 (so that the log starts after the imports)
from caffe_compat.cli import main
from caffe_compat.engine.engine import Engine

if sys.argv[1] != "resident":  # as if the records were too many to hold
    Engine.claim_room = lambda *_: False
status = main(sys.argv[2:])
report_gpu_memory()
sys.exit(status)
