"""What a log says of each time that a solver was set up, from any Caffe since May 2014 or ours."""

import re
from dataclasses import dataclass, field

from google.protobuf.message import Message

from ...errors import CaffeError, excerpt
from ...files import diagnose
from ...proto.definitions import comma_separated
from ...proto.origin import Origin, Source
from ...proto.schema import FILE
from ...proto.text.files import parse_text, use_forward_slashes
from ...views.monitor.logs import read_log

# glog 0.5 added the year.
_PREFIX = re.compile(r"[IWEF]\d{4,8} \d\d:\d\d:\d\d[.\d]* +(?P<thread>\w+) (?P<file>\S+):\d+\] ?")
_EVENT = re.compile(
    r"Initializing (?P<printout>solver|net) from parameters:"
    r"|Creating (?P<role>training|test|testing) net(?: \(#(?P<index>\d{1,6})\))?"
    r"|(?:Finetuning|Loading) from (?P<weights>.+)"
    r"|Res(?:uming|toring previous solver status) from (?P<snapshot>.+)"
    r"|Using GPUs (?P<gpus>\d[\d, ]*)"
    r"|Random seed: (?P<seed>\d{1,10})"
    r"|(?P<solving>Solving)|Iteration (?P<iteration>\d)"
    r"|Solver scaffolding done(?:, for (?P<precision>\w+) in (?P<ranks>\d{1,6}) rank)?"
    r"|Creating [Ll]ayer "  # which only ends a printout
)
_FIELD = re.compile(r'\s*(?:[a-z]\w*(?: \{|: (?:".*"|[-+.\w]+))|\}|\[?\.\.\.\]?)\s*')
_NAMES = {name for kind in FILE.message_types_by_name.values() for name in kind.fields_by_name}
_GLOG_LIMIT = 30_000  # characters of a message, with its prefix; it stops a few short


@dataclass
class Printout:
    """A solver or a net as the log has it."""

    log: str
    kind: str
    line: int  # of its heading
    heading: str
    body: list[str] = field(default_factory=list)
    is_ended: bool = False  # by a later event, and not by the end of the log

    def parse(self, message: Message) -> Origin:
        prefix = _PREFIX.search(self.heading)
        lines = self._lines(self.heading[: prefix.start()] if prefix else "")
        place = f"{self.log}:{self.line}: "
        size = len(self.heading) - (prefix.start() if prefix else 0)
        size += sum(len(line.encode()) + 1 for line in lines if line)
        is_ours = prefix and prefix["file"].endswith(".py")
        if not is_ours and _GLOG_LIMIT - 20 <= size <= _GLOG_LIMIT + 5:
            raise CaffeError(
                f"{place}Caffe's logger, glog, cuts a message at {_GLOG_LIMIT:,} characters, so "
                f"this {self.kind} stops short{_last_name(lines)}. The rest is not in the log: "
                "only the run's own files have it"
            )
        if not self.is_ended or not any(lines):
            raise CaffeError(f"{place}this {self.kind} is cut short{_last_name(lines)}")
        origin = parse_text(Source(self.log, "\n" * self.line + "\n".join([*lines, ""])), message)
        use_forward_slashes(message, origin)
        return origin

    def _lines(self, lead: str) -> list[str]:
        """With noise made blank. `lead` is what Docker or the like put before each line."""
        added = re.compile("^" + re.sub(r"\d+", r"\\d+", re.escape(lead)))
        lines = (added.sub("", line, count=1) for line in self.body)
        return ["" if _is_noise(line) else line for line in lines]


@dataclass
class Start:
    """One setting up of a solver, with what its process then did."""

    solver: Printout
    ranks: int
    precision: str = "fp32"  # only our logs name one
    nets: dict[int, Printout] = field(default_factory=dict)  # the train net is 0
    awaited: int | None = None  # the net whose printout comes next
    weights: list[str] = field(default_factory=list)
    snapshot: str | None = None
    seed: int | None = None
    solved: bool = False  # as opposed to being stepped by a script
    trained: bool = False


def read_starts(path: str) -> list[Start]:
    content = read_log(path)
    text = re.sub(r"\r*\n|\r", "\n", content.decode("utf-8-sig", errors="replace"))
    if starts := _Scanner(path).scan(text):
        return starts
    cause = (
        'it has no line "Initializing solver from parameters", after which a log has the solver '
        "and nets. Is its start missing? Caffe prints them since May 2014, and caffe-compat after "
        "0.2.0, to stderr or -log_dir"
    )
    raise CaffeError(f"{path}: {diagnose(content) or cause}")


class _Scanner:
    """Events go by thread, since with several GPUs the others may repeat them, or cut in."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.starts: list[Start] = []
        self.latest: dict[str | None, Start] = {}
        self.gpus = 1  # which Caffe logs before their solver
        self.printing: Printout | None = None
        self.printer: str | None = None  # its thread

    def scan(self, text: str) -> list[Start]:
        has_prefixes = _PREFIX.search(text)
        for number, line in enumerate(text.split("\n"), 1):
            thread = None
            if prefix := _PREFIX.search(line):
                thread, event = prefix["thread"], _EVENT.match(line, prefix.end())
            else:  # a quote may open a layer's name
                event = None if has_prefixes else _EVENT.search(line.partition('"')[0])
            if self.printing and event and (thread == self.printer or event["printout"]):
                self.printing.is_ended, self.printing = True, None
            if self.printing:
                self.printing.body.append(line)
            if event and event["printout"]:
                self.printing = Printout(self.path, event["printout"], number, line)
                self.printer = thread
            if event:
                self._take(event, thread)
        return self.starts

    def _take(self, event: re.Match[str], thread: str | None) -> None:
        if event["gpus"]:
            self.gpus = len(comma_separated(event["gpus"]))
        elif self.printing and event["printout"] == "solver":
            self.starts.append(Start(self.printing, self.gpus))
            self.latest[thread], self.gpus = self.starts[-1], 1
        elif thread in self.latest:
            self._note(self.latest[thread], event)
        elif self.starts:  # a fork may train in another thread than it sets up in
            self.starts[-1].solved |= bool(event["solving"])
            self.starts[-1].trained |= bool(event["iteration"])

    def _note(self, start: Start, event: re.Match[str]) -> None:
        if event["role"]:
            start.awaited = 0 if event["role"] == "training" else int(event["index"] or 0) + 1
        elif self.printing and event["printout"] and start.awaited is not None:
            # Any that comes unannounced is a script's, or the net inside a recurrent layer.
            start.nets.setdefault(start.awaited, self.printing)
            start.awaited = None
        elif event["weights"]:
            start.weights += comma_separated(event["weights"])
        elif event["snapshot"] and not start.trained:
            start.snapshot = event["snapshot"].strip()
        elif event["seed"]:
            start.seed = int(event["seed"])
        elif event["precision"]:
            start.precision, start.ranks = event["precision"], int(event["ranks"])
        start.solved |= bool(event["solving"])
        start.trained |= bool(event["iteration"])


def _is_noise(line: str) -> bool:
    """A field that noise has spoilt is kept, so that it is an error and is not lost unseen."""
    if _FIELD.fullmatch(line):
        return False
    prefix = _PREFIX.search(line)
    own = line[: prefix.start()] if prefix else line
    return _NAMES.isdisjoint(re.findall(r"(?<![a-z_])[a-z][a-z_\d]*(?=:)", own))


def _last_name(lines: list[str]) -> str:
    names = re.findall(r'(?m)^ +name: "(.*)"', "\n".join(lines))
    return f', at "{excerpt(names[-1])}"' if names else ""
