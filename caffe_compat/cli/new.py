"""make data, nets and a solver from a folder with a subfolder of images for each class"""

import shlex
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import printable
from ..proto.definitions import comma_separated
from .flags import add_layers_flag, caffe_flag, positive
from .preprocessing import add_preprocessing_flags, preprocessing_from

if TYPE_CHECKING:
    from ..project.create import Project

_LARGEST_SIDE = 4096


def side(text: str) -> int:
    if positive(text) > _LARGEST_SIDE:
        raise ArgumentTypeError(f"{text} is more than {_LARGEST_SIDE}")
    return int(text)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="FOLDER", help="its classes may lie within train and val")
    add("--out", required=True, type=Path, metavar="DIR", help="the folder to write")
    help = "a Caffe net or caffemodel, torchvision:NAME or timm:NAME (default: a SimpleNet)"
    add("--from", dest="base", metavar="BASE", help=help)
    caffe_flag(parser, "weights", "BASE's caffemodel or state dict", metavar="FILE")
    add("--size", type=side, metavar="N", help="the net takes N x N images (default: as BASE does)")
    add_preprocessing_flags(parser, classifies=False)
    add_layers_flag(parser)


def run(args: Namespace) -> None:
    from ..data.overrides import Overrides
    from ..project.create import Start, create_project

    start = Start(args.base, args.weights, args.size, Overrides(**preprocessing_from(args)))
    notes: list[str] = []
    project = create_project(args.folder, args.out, start, notes)
    for note in notes:
        print(f"note: {note}", file=sys.stderr)
    _print_classes(project)
    print("The net takes {} channel(s) of {} x {} pixels.".format(*project.shape))
    print(printable(f"Wrote {', '.join(path.name for path in project.files)} in {args.out}"))
    _print_commands(project, args)


def _print_classes(project: "Project") -> None:
    from ..views.text import aligned, shortened

    photos = project.photos
    counts = [Counter(photo.label for photo in part) for part in (photos.train, photos.val)]
    rows = [[shortened(x, 60), *(f"{each[x]:,}" for each in counts)] for x in photos.labels]
    print(*aligned(["class", "train", "val"], rows, texts=1), "", sep="\n")


def _print_commands(project: "Project", args: Namespace) -> None:
    from ..project.texts import DEPLOY, SOLVER, TRAIN_DATA, TRAIN_VAL, VAL_DATA, WEIGHTS

    print("\nTo train, evaluate and export:")
    # What a solver or net names is first looked for in the working directory.
    out, named = args.out, map(Path, (TRAIN_VAL, TRAIN_DATA, VAL_DATA, WEIGHTS))
    is_hidden = out.resolve() != Path.cwd() and any(map(Path.exists, named))
    if is_hidden or comma_separated(str(out)) != [str(out)]:  # as -weights would read it
        print(f"  cd {_word(out)}")
        out = Path()
    flags = [f"--fork {shlex.quote(name)}" for name in args.fork or ()]
    for source in args.layers:
        path = Path(source).resolve() if source.endswith(".py") else Path(source)
        flags.append(f"--layers {_word(path)}")
    weights = f"-weights {_word(out / project.snapshot)}"
    for command in (
        f"train -solver {_word(out / SOLVER)}",
        f"evaluate -model {_word(out / TRAIN_VAL)} {weights}",
        f"convert {_word(out / DEPLOY)} {_word(out / 'model.onnx')} {weights}",
    ):
        print("  caffe-compat", command, *flags)


def _word(path: Path) -> str:
    text = path.as_posix()  # a backslash would be put in quotes that Windows's cmd does not know
    return shlex.quote(f"./{text}" if text.startswith("-") else text)
