import tomllib

from ..nets import REPOSITORY, run


def test_version(capsys):
    release = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["version"]
    for flag in "--version", "-version":
        run(flag)
        assert capsys.readouterr().out.startswith(f"caffe-compat {release}, with torch 2")
