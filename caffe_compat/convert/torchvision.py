"""torchvision's classifiers, with weights from a state dict. Nothing is downloaded."""

import hashlib
import re
from pathlib import Path
from typing import Any

from torchvision import models

from ..errors import CaffeError
from ..files import StrPath
from ..proto.origin import suggestion
from .classifier import Classifier, load_state, read_state
from .formats import TORCHVISION


def torchvision_classifier(source: str, path: StrPath | None, notes: list[str]) -> Classifier:
    name, _, setting = source.removeprefix(TORCHVISION).lower().partition(":")
    if name not in (known := models.list_models(models)):
        raise CaffeError(f"{source}: torchvision has no such classifier{suggestion(name, known)}")
    versions = models.get_model_weights(name)
    state, options = read_state(path) if path else {}, dict[str, Any]()
    published = _published(path, versions) if path else None
    if heads := sorted(key for key in state if re.fullmatch(r"(fc|classifier)(\.\d)?\.bias", key)):
        options["num_classes"] = state[heads[-1]].numel()
    if name in ("googlenet", "inception_v3"):
        options["aux_logits"] = any(key.lower().startswith("aux") for key in state)
        options["init_weights"] = False
        options["transform_input"] = _transforms_input(name, setting, path, bool(published))
    elif setting:
        raise CaffeError(f"{source}: {name} takes no settings")
    module = models.get_model(name, **options)
    if path:
        load_state(module, state, path, name)
    else:
        url = versions.DEFAULT.url
        notes.append(f"Without -weights, the weights are random. torchvision's: {url}")
    steps = (published or versions.DEFAULT).transforms()
    side = steps.crop_size[0]
    return Classifier(
        module,
        shape=(3, side, side),
        mean=steps.mean,
        std=steps.std,
        crop_fraction=side / steps.resize_size[0],
        interpolation=steps.interpolation.value,
        labels=published.meta["categories"] if published else (),
        is_trained=bool(path),
    )


def _transforms_input(name: str, setting: str, path: StrPath | None, is_published: bool) -> bool:
    """It changes the outputs, and a state dict does not record it."""
    if setting in ("transform_input=true", "transform_input=false"):
        return setting.endswith("true")
    if not setting and (not path or is_published):
        return bool(path)
    raise CaffeError(
        f"say how the model was built: {TORCHVISION}{name}:transform_input=True if it started "
        f"from torchvision's weights, or {TORCHVISION}{name}:transform_input=False if from scratch"
    )


def _published(path: StrPath, versions: Any) -> Any:
    """The version that this file is, if any. Its name ends with the start of its SHA-256."""
    with Path(path).open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    known = (x for x in versions if digest.startswith(Path(x.url).stem.rpartition("-")[2]))
    return next(known, None)
