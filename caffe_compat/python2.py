"""Telling from an error that a user's code was written for Python 2."""

import re
import shlex
from traceback import extract_tb

_SYNTAX = (
    r"\b(print|exec)\s+[^\s(=]|\bprint['\"]|\bexcept\b.*,\s*\w+\s*:|\braise\s+\w+\s*,"
    r"|<>|`.+`|(?<![\w.])(0\d+|\d+L)\b|\bur['\"]"
)
_NAMES = """basestring ConfigParser cPickle cStringIO execfile has_key iteritems iterkeys itervalues
    izip long Queue raw_input reduce StringIO unichr unicode urllib2 xrange""".split()  # noqa: SIM905


def python2_hint(error: BaseException) -> str:
    """How to convert the file in which this error arose, or nothing if it has another cause."""
    if isinstance(error, SyntaxError):
        is_old = isinstance(error, TabError) or bool(re.search(_SYNTAX, error.text or ""))
        file = error.filename or ""
    else:
        is_missing = isinstance(error, NameError | AttributeError | ImportError)
        is_old = is_missing and getattr(error, "name", None) in _NAMES
        file = extract_tb(error.__traceback__)[-1].filename
    if not is_old:
        return ""
    tabs = "; its tabs must also become 8 spaces each" if isinstance(error, TabError) else ""
    command = f"pip install fissix && python -m fissix -w {shlex.quote(file)}"
    return f"This is Python 2. Convert it with `{command}`{tabs}"
