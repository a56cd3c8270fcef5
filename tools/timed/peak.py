"""Run a program and print its peak resident memory. Started from a large process, its count
would begin at that one's size."""

import resource
import subprocess
import sys

status = subprocess.call(sys.argv[1:])
print("resident:", resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
sys.exit(status)
