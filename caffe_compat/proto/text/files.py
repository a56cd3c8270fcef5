"""Nets and solvers as text: prototxt, JSON or YAML, by the file's extension."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

from google.protobuf.message import Message

from ...errors import CaffeError, Diagnostic
from ...files import StrPath, decode, read_bytes, write_atomically
from ..extensions import field_named
from ..origin import Origin, Source, suggestion
from ..schema import (
    LayerParameter,
    NetParameter,
    SolverParameter,
    V1LayerParameter,
    is_repeated,
    repeats,
)
from .as_values import to_plain
from .fill import fill
from .fitting import fitted
from .syntax import form_of, prototxt
from .syntax.comments import Comments
from .syntax.strings import PATH_FIELDS, forward_slashes, quote
from .syntax.tree import Block, Document, Fault, Field
from .unclosed import unclosed_block

MAX_BYTES = 32 << 20  # some 100,000 layers
MAX_FAULTS = 50


def read_text(path: StrPath, message: Message, defers: bool = False) -> Origin:
    return _parsed(_source(path), message, defers)[1]


def read_net_or_solver(path: StrPath, defers: bool = False) -> tuple[Message, Origin]:
    return _parsed(_source(path), None, defers)


def parse_text(source: Source, message: Message) -> Origin:
    return _parsed(source, message)[1]


def write_text(path: StrPath, message: Message, comments: Comments | None = None) -> None:
    """JSON is written without the comments."""
    plain = to_plain(message)
    text = form_of(path).dump(*fitted(plain, comments) if comments else [plain])
    write_atomically(path, [text.encode(errors="surrogateescape")])


def use_forward_slashes(message: Message, origin: Origin) -> None:
    """Read each path that names no file, as Caffe understands it, as a path from Windows."""
    source = origin.source
    written = prototxt.windows_paths(source.text) if form_of(source.name) is prototxt else {}

    def usable(path: str) -> str:
        slashed = forward_slashes(path)
        retyped = written.get(path, slashed)
        if slashed == retyped == path:
            return path
        # Escapes that give a control character, unlike those of "it\047s", were not meant.
        likeliest = retyped if re.search(r"[\0-\x1f]", path) else slashed
        return next(filter(origin.locate, (path, retyped, slashed)), likeliest)

    _map_paths(message, usable)


def _map_paths(message: Message, change: Callable[[str], str]) -> None:
    for field, value in message.ListFields():
        if field.message_type and not field.is_extension:
            for inner in value if repeats(field) else [value]:
                _map_paths(inner, change)
        elif field.name in PATH_FIELDS and repeats(field):
            value[:] = list(map(change, value))
        elif field.name in PATH_FIELDS:
            setattr(message, field.name, change(value))


def override(message: Message, origin: Origin, settings: Sequence[str]) -> None:
    """Apply `--set key=value` flags. Those of one repeated field replace its whole list."""
    by_key = defaultdict(list)
    for setting in settings:
        key, equals, value = setting.partition("=")
        key, fields = key.strip(), message.DESCRIPTOR.fields_by_name
        if not equals:
            raise CaffeError(f"--set {setting}: expected key=value")
        if key not in fields:
            raise CaffeError(f'--set {setting}: no field "{key}"{suggestion(key, fields)}')
        by_key[key].append(value.strip())
    for key, values in by_key.items():
        flag = origin.source.overrides[key] = f"--set {key}={values[-1]}"
        message.ClearField(key)
        try:
            for value in filter(None, values if is_repeated(message, key) else values[-1:]):
                _set_field(message, key, value)
        except Fault as fault:
            raise CaffeError(f"{flag}: {fault.cause}") from None


def _set_field(message: Message, key: str, value: str) -> None:
    field = message.DESCRIPTOR.fields_by_name[key]
    if field.type == field.TYPE_STRING and value[0] not in "\"'":
        value = quote(value)
    elif repeats(field) and value[0] != "[":
        value = f"[{value}]"
    document = prototxt.parse(f"{key}: {value}")
    if document.unclosed:
        raise Fault(1, 'a "}" is missing')
    for fault in fill(message, document.root, strict=True):
        raise fault


def _source(path: StrPath) -> Source:
    content = read_bytes(path, MAX_BYTES + 1)
    text = decode(content, path)
    if len(content) > MAX_BYTES:
        raise CaffeError(f"{path}: a net or solver may have {MAX_BYTES >> 20} MB of text at most")
    return Source(str(path), text)


def _parsed(
    source: Source, expected: Message | None, defers: bool = False
) -> tuple[Message, Origin]:
    try:
        document = form_of(source.name).parse(source.text)
        message = _message_for(document.root, expected)
        if document.unclosed:
            raise unclosed_block(document.root, message.DESCRIPTOR, source.text)
        if defers and isinstance(message, NetParameter):
            _defer_faults(document, source)
        faults = list(
            islice(_names_once(fill(message, document.root, document.strict)), MAX_FAULTS + 1)
        )
    except Fault as fault:
        faults = [fault]
    if not faults:
        return message, Origin(source)
    # A fault under a YAML anchor turns up once for each alias.
    found = dict.fromkeys(
        Diagnostic(x.cause, place=source.place(x.line)) for x in faults[:MAX_FAULTS]
    )
    more = [f"{source.name}: more faults follow these"] if len(faults) > MAX_FAULTS else []
    raise CaffeError(*found, *more)


def _defer_faults(document: Document, source: Source) -> None:
    """Take each layer's type and blocks of options out of the document, if they have faults."""
    kinds = {"layer": LayerParameter, "layers": V1LayerParameter}
    layers = ((x.name, v) for x in document.root.fields if x.name in kinds for v in x.values)
    for index, (name, layer) in enumerate(layers):
        if not isinstance(layer, Block):
            continue
        for written in [x for x in layer.fields if x.name == "type" or x.name.endswith("_param")]:
            found = fill(kinds[name](), Block(layer.line, [written]), document.strict)
            for fault in islice(found, MAX_FAULTS):
                said = Diagnostic(fault.cause, place=source.place(fault.line))
                source.deferred.setdefault(((name, index),), []).append(said)
                layer.fields = [x for x in layer.fields if x is not written]


def _names_once(faults: Iterable[Fault]) -> Iterator[Fault]:
    """A name that we lack is mentioned only where it is first written."""
    seen = set()
    for fault in faults:
        if fault.cause not in seen:
            yield fault
        if fault.is_of_lacking_name:
            seen.add(fault.cause)


def _message_for(root: Block, expected: Message | None) -> Message:
    """A file is a net or a solver by which of the two has more of its fields."""
    net, solver = _own_fields(root, NetParameter), _own_fields(root, SolverParameter)
    if expected is None:
        return SolverParameter() if len(solver) > len(net) else NetParameter()
    if isinstance(expected, NetParameter) and len(solver) > len(net):
        cause = "is a solver's field, but a net was expected here; give the file that it names"
        raise Fault(solver[0].line, f'"{solver[0].name}" {cause} as its net')
    if isinstance(expected, SolverParameter) and len(net) > len(solver):
        cause = "is a net's field, but a solver was expected here; give a solver file"
        raise Fault(net[0].line, f'"{net[0].name}" {cause} that names this one as its net')
    return expected


def _own_fields(root: Block, kind: type[Message]) -> list[Field]:
    fields = (field for field in root.fields if field.name != "debug_info")  # which both have
    return [field for field in fields if field_named(kind.DESCRIPTOR, field.name, camel_case=True)]
