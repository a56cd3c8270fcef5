"""benchmark a model's layers, or a solver's whole step"""

from argparse import ArgumentParser, Namespace

from ..errors import CaffeError
from ..glog import log
from ..proto.definitions import comma_separated
from ..proto.schema import TEST, TRAIN
from .flags import (
    add_engine_flags,
    add_settings_flag,
    add_state_flags,
    caffe_flag,
    engine_from,
    positive,
    solver_from,
)


def add_arguments(parser: ArgumentParser) -> None:
    subject = parser.add_mutually_exclusive_group(required=True)
    caffe_flag(subject, "model", "a net's prototxt", metavar="FILE")
    caffe_flag(subject, "solver", "a solver file: times input, passes and update", metavar="FILE")
    caffe_flag(parser, "weights", "caffemodels", type=comma_separated, default=[], metavar="A,B")
    caffe_flag(parser, "phase", "with -model (default TRAIN)", choices=["TRAIN", "TEST"])
    caffe_flag(parser, "iterations", "how many to time (default 50)", type=positive, default=50)
    add_settings_flag(parser)
    add_state_flags(parser)
    add_engine_flags(parser)


def run(args: Namespace) -> None:
    if (args.phase and args.solver) or (args.set and args.model):
        raise CaffeError("-phase goes with -model, and --set with -solver")
    total = _time_solver(args) if args.solver else _time_model(args)
    log.info(f"Total Time: {total * args.iterations:g} ms.")
    log.info("*** Benchmark ends ***")


def _begin(iterations: int) -> None:
    log.info("*** Benchmark begins ***")
    log.info(f"Testing for {iterations} iterations.")


def _time_solver(args: Namespace) -> float:
    from ..engine.timing import WARM_UP, milliseconds
    from ..solver.solver import Solver

    definition = solver_from(args)
    definition.param.max_iter = max(definition.param.max_iter, WARM_UP + args.iterations)
    engine = engine_from(args, training=True, solver=definition)
    solver = Solver(definition, engine)
    solver.finetune(args.weights or definition.weights())
    log.info(f"First step: {milliseconds(engine, solver.iterate):g} ms.")
    milliseconds(engine, solver.iterate, WARM_UP - 1)
    _begin(args.iterations)
    step = milliseconds(engine, solver.iterate, args.iterations)
    log.info(f"Average Step: {step:g} ms.")
    return step


def _time_model(args: Namespace) -> float:
    from ..engine.arena import Arena
    from ..engine.runner import Runner, place
    from ..engine.timing import WARM_UP, forward_backward, milliseconds, time_layers
    from ..load import load_net

    phase = TEST if args.phase == "TEST" else TRAIN
    engine = engine_from(args, training=phase == TRAIN)
    net = load_net(args.model, args.weights, phase, args.level, args.stage)
    place(net, engine)
    runner = Runner(net, engine, Arena(net, engine))
    log.info(f"Initial loss: {runner.score().loss.item():g}")
    _begin(args.iterations)
    averages = []
    for work in runner.score, forward_backward(runner):
        milliseconds(engine, work, WARM_UP)
        averages.append(milliseconds(engine, work, args.iterations))
    layers = time_layers(runner, args.iterations)
    log.info("Layers are timed alone and unfused; the averages after them are of whole passes.")
    log.info("Average time per layer: ")
    for layer in layers:
        log.info(f"{layer.name:>10}\tforward: {layer.forward:g} ms.")
        log.info(f"{layer.name:>10}\tbackward: {layer.backward:g} ms.")
    forward, both = averages
    log.info(f"Average Forward pass: {forward:g} ms.")
    log.info(f"Average Backward pass: {max(both - forward, 0):g} ms.")
    log.info(f"Average Forward-Backward: {both:g} ms.")
    return both
