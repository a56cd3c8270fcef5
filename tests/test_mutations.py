import re
import subprocess
import sys

from .nets import REPOSITORY, SHARED


def test_mutated_files_end_in_a_result_or_a_message():
    corpus = ["--corpus", SHARED / "corpus"] if SHARED.is_dir() else []
    command = [sys.executable, REPOSITORY / "tools/mutate.py", "--count", "100", *corpus]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    messages, results = map(
        int, re.fullmatch(r"message: (\d+), result: (\d+)\n", done.stdout).groups()
    )
    assert min(messages, results) > 10
