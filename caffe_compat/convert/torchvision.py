"""torchvision's classifiers, with weights from a state dict. Nothing is downloaded."""

import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torchvision import models

from ..errors import CaffeError, excerpt
from ..files import StrPath
from ..proto.arrays import READERS, read_pt
from ..proto.binary import StoredBlob, blob_to_array, check_start, describe
from ..proto.definitions import NetDefinition
from ..proto.origin import Origin, Source, suggestion
from ..proto.schema import NetParameter
from ..proto.stored import Weights
from .formats import TORCHVISION
from .from_torch import from_torch
from .model import Model


def torchvision_model(source: str, path: StrPath | None, notes: list[str]) -> tuple[Model, float]:
    """The model, and its difference from PyTorch's."""
    name, known = source.removeprefix(TORCHVISION).lower(), models.list_models(models)
    if name not in known:
        raise CaffeError(f"{source}: torchvision has no such classifier{suggestion(name, known)}")
    published = models.get_model_weights(name).DEFAULT
    state = _read_state(path) if path else {}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        module = models.get_model(name, **_options(name, state, path, published.url))
        side = published.transforms().crop_size[0]
        example = torch.randn(1, 3, side, side)
    if path:
        _load(module, state, path, name)
    else:
        notes.append(f"Without -weights, the weights are random. torchvision's: {published.url}")
    if hasattr(module, "transform_input"):
        name_rule = f"it is True for weights named {Path(published.url).name}"
        notes.append(f"Built with transform_input={module.transform_input}; {name_rule}")
    converted = from_torch(module, example)
    layers = (
        (layer, [StoredBlob.of(blob_to_array(blob, source)) for blob in layer.blobs])
        for layer in converted.param.layer
    )
    weights = Weights.of(NetParameter(name=converted.param.name), layers, source)
    definition = NetDefinition(converted.definition, Origin(Source(source)))
    return Model(definition, weights), converted.difference


def _read_state(path: StrPath) -> dict[str, Tensor]:
    check_start(path)
    arrays, _ = READERS.get(Path(path).suffix.lower(), read_pt)(path)
    # DataParallel adds a prefix, and the published DenseNets say "norm.1" for today's "norm1".
    old = r"^module\.|(?<=\.norm)\.(?=[12]\.)|(?<=\.conv)\.(?=[12]\.)"
    dense = any(".denselayer" in key for key in arrays)
    return {
        re.sub(old if dense else r"^module\.", "", key): torch.from_numpy(array)
        for key, array in arrays.items()
    }


def _options(name: str, state: dict[str, Tensor], path: StrPath | None, url: str) -> dict[str, Any]:
    """How the model was built that these weights came from."""
    options: dict[str, Any] = {}
    heads = sorted(key for key in state if re.fullmatch(r"(fc|classifier)(\.\d)?\.bias", key))
    if heads:
        options["num_classes"] = state[heads[-1]].numel()
    if name in ("googlenet", "inception_v3"):
        options["aux_logits"] = any(key.lower().startswith("aux") for key in state)
        options["init_weights"] = False
        # As torchvision does for the weights that it publishes.
        options["transform_input"] = Path(path or "").name == Path(url).name
    return options


def _load(module: nn.Module, state: dict[str, Tensor], path: StrPath, name: str) -> None:
    ours, theirs = (
        {key: describe(each[key].shape) for key in each if not key.endswith("num_batches_tracked")}
        for each in (module.state_dict(), state)
    )
    if faults := [key for key in ours | theirs if ours.get(key) != theirs.get(key)]:
        lines = [
            f"{excerpt(key)} is {ours.get(key, 'absent')} in {name}, "
            f"but {theirs.get(key, 'absent')} in the file"
            for key in faults[:10]
        ]
        raise CaffeError("\n".join([f"{path}: {len(faults)} tensor(s) do not fit {name}", *lines]))
    module.load_state_dict(state, strict=False)
