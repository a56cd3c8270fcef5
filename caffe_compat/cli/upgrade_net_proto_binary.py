"""rewrite a caffemodel in the current format"""

from argparse import Namespace

from ..files import Output
from ..glog import log
from ..proto.definitions import read_caffemodel
from .upgrade_net_proto_text import add_arguments as add_arguments


def run(args: Namespace) -> None:
    Output(args.new).write([read_caffemodel(args.old).param.SerializeToString()])
    log.info(f"Wrote upgraded NetParameter binary proto to {args.new}")
