"""rewrite a net's prototxt in the current format"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..files import Output
from ..glog import log
from ..proto.comments import Definition, comments_of
from ..proto.definitions import read_net
from ..proto.text.files import write_text


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("old", type=Path, metavar="IN")
    parser.add_argument("new", type=Path, metavar="OUT", help="may be IN, which is then set aside")


def run(args: Namespace) -> None:
    write_upgraded(args.new, read_net(args.old))


def write_upgraded(path: Path, definition: Definition) -> None:
    with Output(path).staged() as staged:
        write_text(staged, definition.param, comments_of(definition))
    log.info(f"Wrote upgraded {definition.param.DESCRIPTOR.name} text proto to {path}")
