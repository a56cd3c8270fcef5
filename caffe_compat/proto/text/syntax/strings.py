"""A prototxt's quoted strings, and the backslashes of Windows paths."""

import re

PATH_FIELDS = frozenset(
    {
        *("net", "train_net", "test_net", "snapshot_prefix", "weights"),
        *("source", "root_folder", "mean_file", "meanfile", "file_name"),
        *("root_dir", "weight_source"),
    }
)
CURLY_QUOTES = ("\u2018", "\u2019", "\u201c", "\u201d", "\u201e")
BAD_ESCAPE = "a backslash in quotes starts an escape; write / or \\\\ in its place"

_LETTERS = dict(zip("abfnrtv\\?'\"", "\a\b\f\n\r\t\v\\?'\"", strict=True))
_ESCAPE = re.compile(rb"\\([0-7]{1,3}|x[0-9a-fA-F]{1,2}|u\w{4}(?:\\u\w{4})*|U\w{8}|.?)")

_QUOTED = {code: f"\\{code:03o}" for code in (*range(32), 127)}
_QUOTED |= {ord(_LETTERS[letter]): f"\\{letter}" for letter in 'abfnrtv\\"'}

# Escapes undone: "data\train" reads as "data", a tab and "rain". The last four are YAML's.
_SLASHED = {chr(code): f"/{code:03o}" for code in range(32)}
_SLASHED |= {_LETTERS[letter]: f"/{letter}" for letter in "abfnrtv"} | {"\\": "/"}
_SLASHED |= {"\x1b": "/e", "\x85": "/N", "\u2028": "/L", "\u2029": "/P"}


def quote(text: str) -> str:
    return f'"{text.translate(_QUOTED)}"'


def unquote(bodies: list[str], is_path: bool) -> str:
    """The value of what stands between each pair of quotes. Raises ValueError."""
    try:
        # Caffe's names are bytes. Those of another encoding stay distinct, and can be shown.
        return _unescape(bodies).decode(errors="strict" if is_path else "backslashreplace")
    except ValueError:
        if not is_path:
            raise
        return "".join(bodies)  # a Windows path, whose backslashes are not escapes


def forward_slashes(path: str) -> str:
    return path.translate(str.maketrans(_SLASHED))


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
