"""Imports between the package's parts point one way."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter

from .nets import REPOSITORY

PACKAGE = REPOSITORY / "caffe_compat"


def test_no_two_parts_import_each_other():
    imports = defaultdict(set)
    for path in PACKAGE.rglob("*.py"):
        parts = path.relative_to(PACKAGE).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts) and node.module:
                imports[parts[0]].add(node.module.partition(".")[0])
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("graph") < order.index("lint") < order.index("solver") < order.index("cli")
