"""rewrite a net's prototxt in the current format"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from google.protobuf.message import Message

from ..files import Output
from ..glog import log
from ..proto.definitions import read_net
from ..proto.text.files import write_text


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("old", type=Path, metavar="IN")
    parser.add_argument("new", type=Path, metavar="OUT", help="may be IN, which is then set aside")


def run(args: Namespace) -> None:
    write_upgraded(args.new, read_net(args.old).param)


def write_upgraded(path: Path, message: Message) -> None:
    with Output(path).staged() as staged:
        write_text(staged, message)
    log.info(f"Wrote upgraded {message.DESCRIPTOR.name} text proto to {path}")
