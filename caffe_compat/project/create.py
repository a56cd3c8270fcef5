"""Writing a project: databases, labels, nets, a solver, and the weights to start from."""

import filecmp
import os
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ..convert.absorb import weights_of
from ..data.database import write_database
from ..data.folders import check_apart, class_name, scan_classes
from ..data.overrides import Overrides
from ..data.pixels import read_pixels
from ..data.preprocessing import Preprocessing
from ..errors import CaffeError, printable
from ..files import Output, check_writable, make_folder, set_aside
from ..proto.binary import Shape
from ..proto.weights.files import write_weights
from .base import Base, read_base
from .photos import Division, Spool, divide, read_photos, typical_side
from .surgery import make_trainable, take_plain_images
from .texts import DEPLOY, SOLVER, TRAIN_DATA, VAL_DATA, WEIGHTS, Plan, project_texts

_UNKNOWN = "?"  # as a mean_file
_SCRATCH_SCALE = 0.017  # about 1 over the deviation of a photo's pixels
_MARGIN = 1 / 14  # of the input's side, on each side of a crop: 224 of 256


@dataclass(frozen=True)
class Start:
    """What to start from."""

    source: str | None
    weights: str | None
    side: int | None
    overrides: Overrides  # of what the base's files say of its images


@dataclass(frozen=True)
class Project:
    photos: Division
    shape: Shape  # of the images that the net takes
    files: list[Path]
    snapshot: str  # the name of the weights that training will leave


def create_project(root: Path, out: Path, start: Start, notes: list[str]) -> Project:
    """Whatever it replaces in `out` is set aside."""
    if start.weights and not start.source:
        raise CaffeError("-weights needs --from, to say which net they belong to")
    check_apart(root, out)
    folders = scan_classes(root)
    base = read_base(start.source, start.weights, start.side, notes)
    wanted = _wanted(base, start.overrides)
    stored, resize = _stored_shape(base.shape)
    # Averaging shrinks a photo without aliasing, but would enlarge it in blocks.
    interpolation = "area" if typical_side(folders) >= min(stored[1:]) else "cubic"
    channels = "BGR" if stored[0] == 3 else "grey"
    read = partial(
        read_pixels, channels=channels, resize=resize, interpolation=interpolation, crop=stored[1:]
    )
    make_folder(out)
    with Output(out / SOLVER).staged() as staged, tempfile.TemporaryFile(dir=staged.parent) as file:
        spool, stage = Spool(file, stored), staged.parent
        parts = read_photos(root, folders, read, spool, notes)
        photos = divide(root, folders.labels, parts, notes)
        for name, chosen in (TRAIN_DATA, photos.train), (VAL_DATA, photos.val):
            write_database(stage / name, spool.records(chosen, photos.numbers))
        steps = _adapt(base, wanted, photos, notes)
        steps = replace(steps, resize=resize, interpolation=interpolation, labels=(*photos.labels,))
        name, origin = class_name(root.resolve().name), start.source or "A slim SimpleNet"
        texts = project_texts(name, origin, base, photos, steps)
        for file_name, text in texts.items():
            (stage / file_name).write_bytes(text.encode(errors="surrogateescape"))
        if base.is_trained:
            trained = (part for part in base.parts if part.blobs)
            write_weights(stage / WEIGHTS, weights_of(trained, name, WEIGHTS))
        names = [TRAIN_DATA, VAL_DATA, *texts, *[WEIGHTS] * base.is_trained]
        _make_room(stage, out, names, start, notes)
    snapshot = f"{Path(SOLVER).stem}_iter_{Plan.of(base, photos).iterations}.caffemodel"
    return Project(photos, base.shape, [out / name for name in names], snapshot)


def _stored_shape(shape: Shape) -> tuple[Shape, tuple[int, ...]]:
    """That of a record, and the `resize` that gives it. Caffe crops only squares."""
    channels, height, width = shape
    if height != width:
        return shape, (height, width)
    # With equal margins, the centre of the stored centre is the centre of the whole image.
    side = height + 2 * round(height * _MARGIN)
    return (channels, side, side), (side,)


def _wanted(base: Base, overrides: Overrides) -> Preprocessing:
    """How the base is to be fed. If its mean is unknown or its file absent, `mean_file` is set."""
    stated = base.preprocessing if base.is_trained else None
    guess = Preprocessing(mean_file=_UNKNOWN, scale=(1 if base.is_trained else _SCRATCH_SCALE,))
    wanted = overrides.applied(stated or guess, base.shape[0])
    if min(wanted.scale) <= 0:
        raise CaffeError("the images' scale must be positive; see --scale")
    if wanted.mean_image is None:
        return wanted
    means = wanted.mean_image.mean((1, 2)).round(2).tolist()
    return replace(wanted, mean=tuple(means), mean_file="")


def _adapt(base: Base, wanted: Preprocessing, photos: Division, notes: list[str]) -> Preprocessing:
    """Ready the base for training, and return the mean and scale that it then takes."""
    if absent := wanted.mean_file:
        wanted = replace(wanted, mean=photos.mean()[:: -1 if wanted.channels == "RGB" else 1])
    if absent and base.is_trained:
        cause = f'The mean file "{printable(absent)}" is absent'
        if absent == _UNKNOWN:
            cause = "Neither the net nor its weights say how images were prepared"
        notes.append(
            f"{cause}. The mean of your images is subtracted, and the scale is "
            f"{wanted.scale[0]:g}; to say otherwise, give --mean and --scale"
        )
    steps = take_plain_images(base, wanted)
    # Statistics that are free to move make up for a wrong guess.
    make_trainable(base, keeps_statistics=not absent)
    return steps


def _make_room(stage: Path, out: Path, names: list[str], start: Start, notes: list[str]) -> None:
    """Set aside in one folder what differs, and move the databases in. Output moves the files."""
    inputs = {os.path.realpath(path) for path in (start.source, start.weights) if path}
    old = [out / x for x in names if os.path.lexists(out / x) and not _same(stage / x, out / x)]
    for path in old:
        if os.path.realpath(path) in inputs:
            raise CaffeError(f"{path} is an input too; give --out another folder")
        if path.is_file():
            check_writable(path)
    # Earlier snapshots may have other labels or layers, or have trained on what is now held out.
    if out / DEPLOY in old or out / VAL_DATA in old:
        snapshots = sorted(out.glob(f"{Path(SOLVER).stem}_iter_*"))
        old += (path for path in snapshots if os.path.realpath(path) not in inputs)
    if old:
        place, listed = set_aside(*old)[old[0]].parent, ", ".join(path.name for path in old)
        notes.append(printable(f"The earlier {listed} are set aside in {place}"))
    for name in TRAIN_DATA, VAL_DATA:
        if not (out / name).exists():
            (stage / name).rename(out / name)


def _same(new: Path, old: Path) -> bool:
    if new.is_dir():
        new, old = new / "data.mdb", old / "data.mdb"
    return old.is_file() and filecmp.cmp(new, old, shallow=False)
