"""torchvision's classifiers, with weights from a state dict. Nothing is downloaded."""

import hashlib
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torchvision import models

from ..errors import CaffeError, excerpt
from ..files import StrPath
from ..proto.binary import StoredBlob, blob_to_array, check_start, describe
from ..proto.definitions import NetDefinition
from ..proto.origin import Origin, Source, suggestion
from ..proto.schema import NetParameter
from ..proto.weights.arrays import READERS, read_pt
from ..proto.weights.stored import Weights
from .formats import TORCHVISION
from .from_torch import from_torch
from .job import Job
from .model import Model


def torchvision_model(job: Job) -> tuple[Model, float]:
    """The model, and its difference from PyTorch's."""
    source, path = job.source, job.weights
    name, _, setting = source.removeprefix(TORCHVISION).lower().partition(":")
    if name not in (known := models.list_models(models)):
        raise CaffeError(f"{source}: torchvision has no such classifier{suggestion(name, known)}")
    published = models.get_model_weights(name).DEFAULT
    state, options = read_state(path) if path else {}, dict[str, Any]()
    if heads := sorted(key for key in state if re.fullmatch(r"(fc|classifier)(\.\d)?\.bias", key)):
        options["num_classes"] = state[heads[-1]].numel()
    if name in ("googlenet", "inception_v3"):
        options["aux_logits"] = any(key.lower().startswith("aux") for key in state)
        options["init_weights"] = False
        options["transform_input"] = _transforms_input(name, setting, path, published.url)
    elif setting:
        raise CaffeError(f"{source}: {name} takes no settings")
    with torch.random.fork_rng():
        torch.manual_seed(0)
        module = models.get_model(name, **options)
        side = published.transforms().crop_size[0]
        # The net may be tied to the size at which it is traced.
        shape = next(iter(job.input_shapes.values()), (3, side, side))
        example = torch.randn(1, *shape[-3:])
    if path:
        load_state(module, state, path, name)
    else:
        job.notes.append(
            f"Without -weights, the weights are random. torchvision's: {published.url}"
        )
    converted = from_torch(module, example)
    layers = (
        (layer, [StoredBlob.of(blob_to_array(blob, source)) for blob in layer.blobs])
        for layer in converted.param.layer
    )
    weights = Weights.of(NetParameter(name=converted.param.name), layers, source)
    definition = NetDefinition(converted.definition, Origin(Source(source)))
    return Model(definition, weights), converted.difference


def _transforms_input(name: str, setting: str, path: StrPath | None, url: str) -> bool:
    """It changes the outputs, and a state dict does not record it."""
    if setting in ("transform_input=true", "transform_input=false"):
        return setting.endswith("true")
    if not setting and (not path or _is_published(path, url)):
        return bool(path)
    raise CaffeError(
        f"say how the model was built: {TORCHVISION}{name}:transform_input=True if it started "
        f"from torchvision's weights, or {TORCHVISION}{name}:transform_input=False if from scratch"
    )


def _is_published(path: StrPath, url: str) -> bool:
    """torchvision ends a file's name with the start of its SHA-256."""
    with Path(path).open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return digest.startswith(Path(url).stem.rpartition("-")[2])


def read_state(path: StrPath) -> dict[str, Tensor]:
    check_start(path)
    arrays, _ = READERS.get(Path(path).suffix.lower(), read_pt)(path)
    # DataParallel adds a prefix, and the published DenseNets say "norm.1" for today's "norm1".
    old = r"^module\.|(?<=\.norm)\.(?=[12]\.)|(?<=\.conv)\.(?=[12]\.)"
    dense = any(".denselayer" in key for key in arrays)
    return {
        re.sub(old if dense else r"^module\.", "", key): torch.from_numpy(array)
        for key, array in arrays.items()
    }


def load_state(module: nn.Module, state: dict[str, Tensor], path: StrPath, name: str) -> None:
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
        raise CaffeError(f"{path}: {len(faults)} tensor(s) do not fit {name}", *lines)
    module.load_state_dict(state, strict=False)
