"""The graph and weights in a .pt2, which is a zip file."""

import json
import zlib
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

import torch
from torch import Tensor

from ...errors import CaffeError, excerpt, summary

_TYPES = dict(enumerate([torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64], 1)) | {
    6: torch.half,
    7: torch.float,
    8: torch.double,
    12: torch.bool,
    13: torch.bfloat16,
}
_KEYWORD = 2
_LITERALS = "int", "ints", "floats", "bool", "bools", "string"
_PLACEMENTS = {"device": "cpu", "layout": torch.strided, "memory_format": torch.contiguous_format}
_MOST_GROWTH = 100  # from unpacking; torch stores weights as they are
_BAD_ZIP = BadZipFile, EOFError, OSError, zlib.error
_BAD_GRAPH = ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError


@dataclass(frozen=True)
class Name:
    """Of a value in the graph."""

    text: str


class Call(NamedTuple):
    """Of one of the original model's modules."""

    key: str
    path: str
    kind: str


class Input(NamedTuple):
    shape: tuple[int, ...]
    fixed: dict[int, int]  # the sizes that were not exported as dynamic, by axis


@dataclass(frozen=True)
class Node:
    operator: str
    arguments: list[Any]
    keywords: dict[str, Any]
    outputs: list[Any]
    calls: list[Call]  # within which it ran, from the model itself inwards


@dataclass(frozen=True)
class Graph:
    name: str
    inputs: dict[str, Input]
    constants: dict[str, Any]
    nodes: list[Node]
    outputs: list[Any]


class _Refused(Exception):
    """Its text says what the file has that we do not read."""


def read_archive(path: str) -> Graph:
    try:
        with ZipFile(path) as archive:
            unpacked = sum(x.file_size for x in archive.infolist())
            if unpacked > _MOST_GROWTH * Path(path).stat().st_size:
                raise _Refused(f"it unpacks to more than {_MOST_GROWTH} times its size")
            return _graph(archive, Path(path).name)
    except _Refused as refusal:
        raise CaffeError(f"{path}: {refusal}") from None
    except (*_BAD_ZIP, *_BAD_GRAPH) as error:
        cause = f"it is damaged, or is not from torch.export.save ({summary(error)})"
        raise CaffeError(f"{path}: {cause}") from None


def _graph(archive: ZipFile, name: str) -> Graph:
    names = archive.namelist()
    root = names[0].partition("/")[0]
    if f"{root}/data/weights/model_weights_config.json" not in names:
        raise _Refused(
            "it holds no exported program with plain weights. If it is from before torch 2.9, and "
            "you trust it, open it with torch.export.load and save it again"
        )
    module = json.loads(archive.read(f"{root}/models/model.json"))["graph_module"]
    graph, signature = module["graph"], module["signature"]
    stored = _tensors(archive, root, "weights") | _tensors(archive, root, "constants")
    inputs, constants = {}, {}
    for kind, spec in map(_only, signature["input_specs"]):
        if kind == "user_input" and "as_tensor" in spec["arg"]:
            key = _argument(spec["arg"]).text
            inputs[key] = _input(key, graph["tensor_values"][key])
        elif kind in ("parameter", "buffer", "tensor_constant"):
            constants[spec["arg"]["name"]] = stored[spec[f"{kind}_name"]]
        elif kind != "constant_input":  # whose value is in the nodes already
            raise _Refused("it has an input that is no tensor")
    if not inputs:
        raise _Refused("it takes no tensor")
    specs = map(_only, signature["output_specs"])
    outputs = [_argument(spec["arg"]) for kind, spec in specs if kind == "user_output"]
    return Graph(name, inputs, constants, list(map(_node, graph["nodes"])), outputs)


def _only(union: dict[str, Any]) -> tuple[str, Any]:
    ((kind, value),) = union.items()
    return kind, value


def _tensors(archive: ZipFile, root: str, kind: str) -> dict[str, Tensor]:
    folder, tensors = f"{root}/data/{kind}", {}
    entries = json.loads(archive.read(f"{folder}/model_{kind}_config.json"))["config"]
    storage = cache(partial(_storage, archive))  # which tied weights share
    for name, entry in entries.items():
        if entry["use_pickle"]:
            raise _Refused(f'"{excerpt(name)}" is a pickled object, which could run code')
        meta = entry["tensor_meta"]
        sizes, strides = ([x["as_int"] for x in meta[field]] for field in ("sizes", "strides"))
        values = storage(f"{folder}/{entry['path_name']}", _TYPES[meta["dtype"]])
        tensors[name] = values.as_strided(sizes, strides, meta["storage_offset"]["as_int"])
        tensors[name].requires_grad_(bool(entry["is_param"]) and values.is_floating_point())
    return tensors


def _storage(archive: ZipFile, path: str, dtype: torch.dtype) -> Tensor:
    data = bytearray(archive.read(path))
    values = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
    return values.float() if dtype.is_floating_point else values


def _input(name: str, meta: dict[str, Any]) -> Input:
    if not _TYPES[meta["dtype"]].is_floating_point:
        raise _Refused(f'"{excerpt(name)}" holds {_TYPES[meta["dtype"]]}, and Caffe takes floats')
    sizes = meta["sizes"]
    shape = tuple(int((x["as_expr"]["hint"] if "as_expr" in x else x)["as_int"]) for x in sizes)
    return Input(shape, {axis: shape[axis] for axis, x in enumerate(sizes) if "as_int" in x})


def _node(node: dict[str, Any]) -> Node:
    named = {x["name"]: _argument(x["arg"]) for x in node["inputs"] if x.get("kind") == _KEYWORD}
    arguments = [_argument(x["arg"]) for x in node["inputs"] if x.get("kind") != _KEYWORD]
    stack = (x.split(",") for x in node["metadata"].get("nn_module_stack", "").split(";"))
    calls = [Call(x[0], x[1], x[2].rpartition(".")[2]) for x in stack if len(x) == 3]
    return Node(str(node["target"]), arguments, named, list(map(_argument, node["outputs"])), calls)


def _argument(argument: dict[str, Any]) -> Any:
    """None for a kind that no operator which we run takes."""
    kind, value = _only(argument)
    match kind.removeprefix("as_"):
        case "tensor":
            return Name(str(value["name"]))
        case "tensors":
            return [Name(str(x["name"])) for x in value]
        case "name":
            return Name(str(value))
        case "sym_int" | "sym_float" | "sym_bool" | "optional_tensor":
            return _argument(value)
        case "sym_ints" | "sym_floats" | "sym_bools" | "optional_tensors":
            return list(map(_argument, value))
        case "scalar_type":
            return torch.float if _TYPES[value].is_floating_point else _TYPES[value]
        case "float":
            return float(value)  # an infinite one is a word
        case other:
            return value if other in _LITERALS else _PLACEMENTS.get(other)
