"""rewrite a solver file in the current format"""

from argparse import Namespace

from ..proto.definitions import read_solver
from .upgrade_net_proto_text import add_arguments as add_arguments
from .upgrade_net_proto_text import write_upgraded


def run(args: Namespace) -> None:
    write_upgraded(args.new, read_solver(args.old))
