"""A prototxt's quoted strings, and the backslashes of Windows paths."""

import re

PATH_FIELDS = frozenset(
    {
        *("net", "train_net", "test_net", "snapshot_prefix", "weights"),
        *("source", "root_folder", "mean_file", "meanfile", "file_name"),
    }
)
CURLY_QUOTES = ("\u2018", "\u2019", "\u201c", "\u201d", "\u201e")
BAD_ESCAPE = "a backslash in quotes starts an escape; write / or \\\\ in its place"

_LETTERS = dict(zip("abfnrtv\\?'\"", "\a\b\f\n\r\t\v\\?'\"", strict=True))
_ESCAPE = re.compile(rb"\\([0-7]{1,3}|x[0-9a-fA-F]{1,2}|u\w{4}(?:\\u\w{4})*|U\w{8}|.?)")
# No program escapes a printable character by number: this is a folder, as in "runs\10" or "a\x64".
_NUMBERED_FOLDER = re.compile(r"(?<!\\)\\(?!0[0-3][0-7]|177|[23][0-7]{2})x?[0-7]")

_QUOTED = {code: f"\\{code:03o}" for code in (*range(32), 127)}
_QUOTED |= {ord(_LETTERS[letter]): f"\\{letter}" for letter in 'nrt\\"'}

# "data\train" reads as "data", a tab and "rain". No path holds such a character on purpose.
_UNESCAPED = {code: f"/{code:03o}" for code in range(32)}
_UNESCAPED |= str.maketrans({_LETTERS[letter]: f"/{letter}" for letter in "abfnrtv"})
_UNESCAPED |= str.maketrans({"\\": "/", "\x1b": "/e", "\x85": "/N", "\u2028": "/L", "\u2029": "/P"})


def quote(text: str) -> str:
    return f'"{text.translate(_QUOTED)}"'


def unquote(bodies: list[str], field: str) -> str:
    """The value of what stands between each pair of quotes. Raises ValueError."""
    if field not in PATH_FIELDS:
        # Caffe's names are bytes. Those of another encoding stay distinct, and can be shown.
        return _unescape(bodies).decode(errors="backslashreplace")
    written = "".join(bodies)
    try:
        return written if _NUMBERED_FOLDER.search(written) else _unescape(bodies).decode()
    except ValueError:
        return written  # its backslashes are no escapes


def forward_slashes(path: str) -> str:
    return path.translate(_UNESCAPED)


def _unescape(bodies: list[str]) -> bytes:
    return b"".join(_ESCAPE.sub(_escaped, x.encode(errors="surrogateescape")) for x in bodies)


def _escaped(escape: re.Match[bytes]) -> bytes:
    code = escape[1].decode("latin-1")
    if code in _LETTERS:
        return _LETTERS[code].encode()
    if code.startswith(("u", "U")):  # by way of UTF-16, which joins a pair of surrogates
        units = escape[0].decode("unicode_escape").encode("utf-16", "surrogatepass")
        return units.decode("utf-16").encode()
    return bytes([int(code[1:], 16) if code.startswith("x") else int(code, 8) % 256])
