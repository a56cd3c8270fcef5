"""The nets and solvers that come with the package."""

from pathlib import Path

from .files import make_folder, write_atomically

_PACKAGE = Path(__file__).parent
# A wheel has them inside the package, and a checkout beside it.
ROOT = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent


def users_or_shipped(name: str) -> Path:
    """The copy under the working directory, which the user may have edited, if there is one."""
    return Path(name) if Path(name).exists() or not (ROOT / name).exists() else ROOT / name


def copy_shipped_files(folder: Path) -> list[tuple[Path, bool]]:
    """Each file's place, and whether it was written: one that exists may hold the user's edits."""
    results = []
    for kind in "prototxt", "solvers":
        for source in sorted((ROOT / kind).rglob("*.prototxt")):
            target = folder / source.relative_to(ROOT)
            if missing := not target.exists():
                make_folder(target.parent)
                write_atomically(target, [source.read_bytes()])
            results.append((target, missing))
    return results
