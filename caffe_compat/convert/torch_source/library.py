"""Copying into a generated file just the definitions and imports that its code uses."""

import ast
import inspect
import symtable
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.util import resolve_name
from pkgutil import iter_modules
from typing import Any

from ...errors import CaffeError
from ...ops import fillers, tensors
from ...solver.rules import RULES
from . import standalone


@dataclass(frozen=True)
class Definition:
    text: str
    uses: frozenset[str]


@dataclass(frozen=True)
class Import:
    module: str
    member: str = ""
    alias: str = ""


Items = dict[str, Definition | Import]


def _globals_in(scope: symtable.SymbolTable) -> Iterator[str]:
    yield from (x.get_name() for x in scope.get_symbols() if x.is_global() and x.is_referenced())
    for inner in scope.get_children():
        yield from _globals_in(inner)


def _names_in(text: str) -> frozenset[str]:
    return frozenset(_globals_in(symtable.symtable(text, "<source>", "exec")))


@cache
def _top_level(module_name: str) -> Items:
    module = import_module(module_name)
    source, found = inspect.getsource(module), Items()
    lines = source.split("\n")
    for node in ast.parse(source).body:
        match node:
            case ast.Import():
                for each in node.names:
                    name = each.name if each.asname else each.name.partition(".")[0]
                    found[each.asname or name] = Import(name, "", each.asname or "")
            case ast.ImportFrom():
                origin = resolve_name("." * node.level + (node.module or ""), module.__package__)
                found |= {
                    a.asname or a.name: Import(origin, a.name, a.asname or "") for a in node.names
                }
            case (
                ast.FunctionDef(name)
                | ast.ClassDef(name)
                | ast.Assign([ast.Name(name)])
                | ast.AnnAssign(ast.Name(name))
            ):
                decorators = getattr(node, "decorator_list", [])
                kept = [x for x in decorators if "register_layer" not in ast.unparse(x)]
                text = "\n".join(
                    x for part in [*kept, node] for x in lines[part.lineno - 1 : part.end_lineno]
                )
                found[name] = Definition(text, _names_in(text))
    return found


def gather(roots: Iterable[tuple[str, str]]) -> Items:
    """These names of these modules, with all that they use. Each comes after those that it uses."""
    items, seen = Items(), set()

    def add(module: str, name: str) -> None:
        if (module, name) in seen:
            return
        seen.add((module, name))
        item = _top_level(module)[name]
        if isinstance(item, Definition):  # leave out the builtins
            item = Definition(item.text, item.uses.intersection(_top_level(module)))
        if isinstance(item, Import) and item.module.startswith("caffe_compat"):
            substitutes = f"{standalone.__name__}.substitutes"
            return add(substitutes if name in _top_level(substitutes) else item.module, name)
        for used in sorted(item.uses) if isinstance(item, Definition) else ():
            add(module, used)
        _add(items, name, item)

    for root in roots:
        add(*root)
    return items


def _add(items: Items, name: str, item: Definition | Import) -> None:
    if items.setdefault(name, item) != item:
        raise CaffeError(f'the exported source needs two things called "{name}"; rename yours')


def available() -> Items:
    """What generated code may use by name, besides its ops."""
    rules = [x for update in RULES.values() for x in (update.rule, update.correction) if x]
    modules = [x.name for x in iter_modules(standalone.__path__, f"{standalone.__name__}.")]
    modules += fillers.__name__, tensors.__name__
    roots = [(module, name) for module in modules for name in _top_level(module)]
    imports = {
        "bisect_right": Import("bisect", "bisect_right"),
        "F": Import("torch.nn.functional", "", "F"),
    }
    return imports | gather([*((x.__module__, x.__name__) for x in rules), *roots])


def obstacle(kind: Callable[..., Any]) -> str | None:
    """Why a class or function cannot be copied, if it cannot."""
    module = getattr(kind, "__module__", None) or "torch"
    if module.partition(".")[0] in ("torch", "_operator"):
        return None
    try:
        if kind.__qualname__ in _top_level(module):
            gather([(module, kind.__name__)])
            return None
    except (OSError, TypeError, ImportError, KeyError):
        return f"the source of {kind.__name__}, or of something that it uses, cannot be copied"
    return f"{kind.__name__} is not defined at the top level of a file"


def assemble(
    docstring: str, parts: Iterable[str], uses: Iterable[Callable[..., Any]], last: str = ""
) -> str:
    """A whole file: its own parts first, since people read those, and then their helpers."""
    own = "\n\n\n".join(parts)
    items, usual = gather((x.__module__, x.__name__) for x in uses), available()
    wanted = set(_names_in(f"{own}\n{last}")) - items.keys()
    for name, item in reversed(usual.items()):
        if name in wanted and isinstance(item, Definition):
            wanted |= item.uses
    for name in (name for name in usual if name in wanted):
        _add(items, name, usual[name])
    for symbol in symtable.symtable(own, "<source>", "exec").get_symbols():
        if symbol.is_assigned() and symbol.get_name() in items:
            _add(items, symbol.get_name(), Definition(own, frozenset()))
    helpers = [item.text for item in items.values() if isinstance(item, Definition)]
    imports = _imports([item for item in items.values() if isinstance(item, Import)])
    sections = [f"{docstring}\n\n{imports}\n\n{own}", *helpers, last]
    return "\n\n\n".join(filter(None, sections)) + "\n"


def _imports(imports: list[Import]) -> str:
    """In isort's order."""
    members = defaultdict(list)
    for each in imports:
        members[bool(each.member), each.module, each.alias].append(each.member)
    sections: list[list[str]] = [[], []]
    for (is_from, module, alias), names in sorted(members.items()):
        line = f"from {module} import {', '.join(sorted(names))}" if is_from else f"import {module}"
        foreign = module.partition(".")[0] not in sys.stdlib_module_names
        sections[foreign].append(f"{line} as {alias}" if alias else line)
    return "\n\n".join(map("\n".join, sections))
