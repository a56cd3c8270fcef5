"""A diagram as the bytes of a file. Graphviz lays out and paints the pictures."""

import subprocess
import sys

from ...errors import CaffeError
from .diagram import Diagram
from .languages import as_dot, as_mermaid

LANGUAGES = {"dot": as_dot, "gv": as_dot, "mmd": as_mermaid, "mermaid": as_mermaid}
# Graphviz's flags for each. Cairo's bitmaps and PDF viewers' pages end at about 200 inches.
PICTURES = {"svg": "", "pdf": "-Gsize=200"} | dict.fromkeys(("png", "jpg"), "-Gsize=200 -Gdpi=144")
FORMATS = [*PICTURES, *LANGUAGES]

MAX_PLACES, MAX_SECONDS = 20_000, 120
# With more bends than this, Graphviz would take minutes to straighten them.
MAX_TIDY_BENDS = 2000
HASTY = "-Gnslimit=0.2 -Gmclimit=0.1 -Gsplines=line -Goutputorder=edgesfirst"

# Graphviz runs in a process of its own, since nothing can interrupt it, not even Ctrl-C.
_PROGRAM = """import sys, pygraphviz
graph = pygraphviz.AGraph().from_string(sys.stdin.buffer.read())
sys.stdout.buffer.write(graph.draw(format=sys.argv[1], prog="dot", args=sys.argv[2]))"""
_ADVICE = "draw it as .dot or .mmd, which have no limit"


def render(diagram: Diagram, format: str, rankdir: str = "TB") -> bytes:
    if format not in FORMATS:
        raise CaffeError(f"a net can be drawn as {', '.join(FORMATS)}, but not as {format}")
    source = LANGUAGES.get(format, as_dot)(diagram, rankdir).encode()
    if format in LANGUAGES:
        return source
    bends = _bends(diagram)
    if (places := len(diagram.boxes) + len(diagram.edges) + bends) > MAX_PLACES:
        limit = f"a picture may have {MAX_PLACES:,} boxes, edges and bends"
        raise CaffeError(f"{limit}, but this net needs {places:,}; {_ADVICE}")
    flags = f"{PICTURES[format]} {HASTY if bends > MAX_TIDY_BENDS else ''}".strip()
    command = [sys.executable, "-P", "-c", _PROGRAM, format, flags]
    try:
        done = subprocess.run(command, input=source, capture_output=True, timeout=MAX_SECONDS)
    except subprocess.TimeoutExpired:
        raise CaffeError(f"Graphviz did not finish in {MAX_SECONDS} s; {_ADVICE}") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise CaffeError(f"Graphviz failed with status {done.returncode}: {said}")
    return done.stdout


def _bends(diagram: Diagram) -> int:
    """An edge bends once in each row of boxes that it passes. An input sits beside its reader."""
    rows = [0] * len(diagram.boxes)
    for source, target in diagram.edges:
        rows[target] = max(rows[target], rows[source] + 1)
    return sum(rows[target] - rows[source] - 1 for source, target in diagram.edges if rows[source])
