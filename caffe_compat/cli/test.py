"""score a model"""

from argparse import ArgumentParser, Namespace

from ..errors import CaffeError
from ..files import diagnose, read_bytes
from ..glog import log
from ..proto.definitions import comma_separated
from ..proto.schema import TEST
from .flags import add_engine_flags, add_state_flags, caffe_flag, engine_from, positive


def add_arguments(parser: ArgumentParser) -> None:
    caffe_flag(parser, "model", "the net's prototxt", required=True, metavar="FILE")
    caffe_flag(parser, "weights", "caffemodels", required=True, type=comma_separated, metavar="A,B")
    caffe_flag(parser, "iterations", "batches to run (default 50)", type=positive, default=50)
    add_state_flags(parser)
    add_engine_flags(parser)


def run(args: Namespace) -> None:
    from ..engine.runner import Runner, place
    from ..load import load_net
    from ..solver.report import MeanScore, output_lines

    if not args.weights:
        raise CaffeError("-weights names no file")
    engine = engine_from(args, training=False)
    # Caffe wants -weights even for a net that has none, so people give it an empty file.
    empty = [path for path in args.weights if not read_bytes(path, 1)]
    weights = [path for path in args.weights if path not in empty]
    net = load_net(args.model, weights, TEST, args.level, args.stage)
    if empty and net.learnables:
        raise CaffeError(f"{empty[0]}: {diagnose(b'')}")
    place(net, engine)
    runner, score = Runner(net, engine, passes=args.iterations), MeanScore(net)
    log.info(f"Running for {args.iterations} iterations.")
    for i in range(args.iterations):
        result = runner.score()
        net.check()
        score.add(result)
        for line in output_lines(net, result, weighted=False):
            log.info(f"Batch {i}, {line}")
    mean = score.mean()
    log.info(f"Loss: {mean.loss.item():g}")
    for line in output_lines(net, mean):
        log.info(line)
