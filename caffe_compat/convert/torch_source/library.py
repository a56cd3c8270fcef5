"""Copying into a generated file just the definitions and imports that its code uses."""

import ast
import inspect
import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.util import resolve_name
from pkgutil import iter_modules

from ...solver.rules import RULES
from . import runtime, standalone


@dataclass(frozen=True)
class Definition:
    text: str
    uses: frozenset[str]


@dataclass(frozen=True)
class Import:
    module: str
    member: str = ""
    alias: str = ""


def _names_in(tree: ast.AST) -> frozenset[str]:
    return frozenset(node.id for node in ast.walk(tree) if isinstance(node, ast.Name))


@cache
def _top_level(module_name: str) -> dict[str, Definition | Import]:
    module = import_module(module_name)
    source, found = inspect.getsource(module), dict[str, Definition | Import]()
    lines = source.split("\n")
    for node in ast.parse(source).body:
        match node:
            case ast.Import():
                found |= {
                    a.asname or a.name: Import(a.name, "", a.asname or "") for a in node.names
                }
            case ast.ImportFrom():
                origin = resolve_name("." * node.level + (node.module or ""), module.__package__)
                found |= {a.name: Import(origin, a.name) for a in node.names}
            case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Assign([ast.Name(name)]):
                first = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
                text = "\n".join(lines[first - 1 : node.end_lineno])
                found[name] = Definition(text, _names_in(node))
    return found


def available() -> dict[str, Definition | Import]:
    """What generated code may use by name. Each comes after those that it uses."""
    items: dict[str, Definition | Import] = {"bisect_right": Import("bisect", "bisect_right")}
    seen = set()

    def add(module: str, name: str) -> None:
        if (module, name) in seen:
            return
        seen.add((module, name))
        item = _top_level(module)[name]
        if isinstance(item, Definition):  # leave out its local names, and the builtins
            item = Definition(item.text, item.uses.intersection(_top_level(module)))
        if isinstance(item, Import) and item.module.startswith("caffe_compat"):
            substitutes = f"{standalone.__name__}.substitutes"
            return add(substitutes if name in _top_level(substitutes) else item.module, name)
        for used in sorted(item.uses) if isinstance(item, Definition) else ():
            add(module, used)
        assert items.setdefault(name, item) == item, f"{name} has two meanings"

    for update in RULES.values():
        for function in filter(None, [update.rule, update.correction]):
            add(function.__module__, function.__name__)
    for package in runtime, standalone:
        for _, module, _ in iter_modules(package.__path__, f"{package.__name__}."):
            for name in _top_level(module):
                add(module, name)
    return items


def assemble(docstring: str, parts: Iterable[str], last: str = "") -> str:
    """A whole file: its own parts first, since people read those, and then their helpers."""
    own = "\n\n\n".join(parts)
    wanted = set(_names_in(ast.parse(f"{own}\n{last}")))
    for name, item in reversed(available().items()):
        if name in wanted and isinstance(item, Definition):
            wanted |= item.uses
    items = [item for name, item in available().items() if name in wanted]
    helpers = [item.text for item in items if isinstance(item, Definition)]
    imports = _imports([item for item in items if isinstance(item, Import)])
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
