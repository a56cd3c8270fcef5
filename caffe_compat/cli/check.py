"""list what is wrong with a net or a solver, without its data"""

from argparse import ArgumentParser, Namespace

from ..errors import CaffeError, printable
from ..lint.findings import Findings
from ..proto.definitions import NetDefinition, comma_separated, read_definition
from ..proto.schema import NetState
from .flags import add_settings_flag, add_state_flags, caffe_flag, positive, solver_from
from .input_shapes import add_input_shape_flag
from .subject import add_run_python_flag


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a net or a solver")
    help = "weights that it will be given"
    caffe_flag(parser, "weights", help, type=comma_separated, default=[], metavar="A,B")
    help = "as for train, when reckoning the room that snapshots take"
    parser.add_argument("--keep", type=positive, metavar="N", help=help)
    help = "check a net in this phase only (default: each that it is written for)"
    caffe_flag(parser, "phase", help, type=str.upper, choices=["TRAIN", "TEST"])
    add_input_shape_flag(parser)
    add_run_python_flag(parser)
    add_settings_flag(parser)
    add_state_flags(parser)


def run(args: Namespace) -> None:
    findings = Findings()
    with findings.noting():
        _check(args, findings)
    for line in findings.lines():
        print(line, flush=True)
    verdict = f"{args.file}: {findings.tally()}"
    if findings.of("error"):
        raise CaffeError(verdict)
    print(printable(verdict))


def _check(args: Namespace, findings: Findings) -> None:
    definition = read_definition(args.file)
    from ..views.check import Checker

    checker = Checker(findings, args.weights, dict(args.input_shape), args.run_python)
    if not isinstance(definition, NetDefinition):
        if args.phase:
            raise CaffeError(f"-phase goes with a net, but {args.file} is a solver")
        checker.check_solver(solver_from(Namespace(**vars(args), solver=args.file)), args.keep)
    elif args.set:
        raise CaffeError(f"--set changes a solver, but {args.file} is a net")
    else:
        checker.check_net(
            definition, NetState(phase=args.phase, level=args.level, stage=args.stage)
        )
