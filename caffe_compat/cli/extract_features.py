"""store blobs of a net as databases of float records"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..errors import CaffeError
from ..proto.definitions import comma_separated
from ..proto.schema import TEST
from .allocator import keep_freed_memory
from .flags import BACKEND, add_layers_flag, positive


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("weights", help="the caffemodel")
    add("model", help="a prototxt with a data layer")
    add("blobs", type=comma_separated, help="names, separated by commas")
    add("databases", type=comma_separated, help="a new one for each blob")
    add("batches", type=positive)
    add("backend", **BACKEND)
    add("mode", nargs="?", choices=["CPU", "GPU"], default="CPU")
    add("device_id", nargs="?", default="0")
    add_layers_flag(parser)


def run(args: Namespace) -> None:
    from ..engine.devices import choose_device
    from ..engine.engine import Engine
    from ..inference.features import extract_features
    from ..load import load_net

    if len(args.blobs) != len(args.databases):
        raise CaffeError("give as many databases as blobs")
    keep_freed_memory()
    engine = Engine(choose_device(args.device_id if args.mode == "GPU" else None))
    targets = list(zip(args.blobs, map(Path, args.databases), strict=True))
    extract_features(
        load_net(args.model, [args.weights], TEST), engine, targets, args.batches, args.backend
    )
