"""Which `caffe` a program gets, as a module and as a command."""

import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import caffe_compat
from caffe_compat.alias import answer_to_caffe

ROOT = Path(__file__).parents[2]
SOURCE = ["caffe/__init__.py", "caffe/_caffe.cpp"]


def python(code, **env):
    """With no .pth files but ours, whether or not that is installed."""
    start = f"import site, sys; sys.path += {[str(ROOT), *sys.path]}; site.addsitedir({str(ROOT / 'startup')!r})"
    command = [sys.executable, "-S", "-c", f"{start}\n{code}"]
    return subprocess.check_output(command, env=os.environ | env, text=True).strip()


@pytest.mark.parametrize(
    ("files", "first", "winner"),
    [
        ([], "", "caffe_compat"),
        (["caffe/README.md"], "", "caffe_compat"),
        (SOURCE, "", "caffe_compat"),
        ([*SOURCE, "caffe/_caffe.so"], "", "caffe"),
        (["caffe/__init__.py"], "", "caffe"),
        (["caffe.py"], "", "caffe"),
        (["caffe/__init__.py"], "1", "caffe_compat"),
    ],
)
def test_a_real_caffe_wins_but_not_its_unbuilt_source(files, first, winner):
    for path in map(Path, files):
        path.parent.mkdir(exist_ok=True)
        path.touch()
    code = "assert 'caffe_compat' not in sys.modules; import caffe; print(caffe.__name__)"
    assert python(code, CAFFE_COMPAT_FIRST=first) == winner


def test_submodules_are_ours_and_not_copies():
    answer_to_caffe()
    for name in "io draw net_spec coord_map classifier detector pycaffe _caffe proto".split():  # noqa: SIM905
        assert import_module(f"caffe.{name}") is getattr(caffe_compat, name)
    assert import_module("caffe.proto.caffe_pb2") is caffe_compat.proto.caffe_pb2
    assert caffe_compat._caffe.Net is caffe_compat.Net
    assert all(getattr(caffe_compat, name) is not None for name in dir(caffe_compat))
    with pytest.raises(ModuleNotFoundError, match=r"'caffe\.nothing'"):
        import_module("caffe.nothing")


@pytest.mark.parametrize(("text", "says"), [("command line brew", "real -h"), ("a shim", "usage:")])
def test_the_command_hands_over_to_a_real_caffe(text, says):
    Path("caffe").write_text(f'#!/bin/sh\n# {text}\necho real "$@"')
    Path("caffe").chmod(0o755)
    code = "from caffe_compat.cli.caffe import main; sys.argv[1:] = ['-h']; main()"
    assert python(code, PATH=str(Path.cwd()), CAFFE_COMPAT_FIRST="").startswith(says)
