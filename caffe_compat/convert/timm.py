"""timm's classifiers, with their published weights or those of a state dict."""

from types import ModuleType
from typing import Any

from torch import nn

from ..errors import CaffeError, import_extra, summary
from ..files import StrPath
from ..proto.origin import suggestion
from .classifier import Classifier, load_state, read_state
from .formats import TIMM

_RANDOM = "pretrained=False"


def timm_classifier(source: str, path: StrPath | None, notes: list[str]) -> Classifier:
    timm = import_extra("timm", "timm")
    name, _, setting = source.removeprefix(TIMM).removeprefix("timm/").partition(":")
    tagged = timm.models.list_pretrained()
    if name not in (known := [*timm.list_models(), *timm.list_models(include_tags=True), *tagged]):
        raise CaffeError(f"{source}: timm has no such classifier{suggestion(name, known)}")
    if setting and setting.lower() != _RANDOM.lower():
        raise CaffeError(f"{source}: the only setting is {_RANDOM}")
    is_published = not (path or setting) and any(name in (x, x.partition(".")[0]) for x in tagged)
    if path:
        module = _filled(timm, name, path)
    elif is_published:
        module = _downloaded(timm, name)
    else:
        module = timm.create_model(name)
        notes.append("Without -weights, the weights are random")
    steps = timm.data.resolve_model_data_config(module)
    return Classifier(
        module,
        shape=tuple(steps["input_size"]),
        mean=steps["mean"],
        std=steps["std"],
        crop_fraction=steps["crop_pct"],
        interpolation=steps["interpolation"],
        labels=_labels(timm, module) if is_published else (),
        is_trained=is_published or bool(path),
    )


def _filled(timm: ModuleType, name: str, path: StrPath) -> nn.Module:
    module, state = timm.create_model(name), read_state(path)
    head = module.pretrained_cfg["classifier"]
    weight = state.get(f"{head if isinstance(head, str) else head[0]}.weight")
    if weight is not None and weight.ndim and len(weight) != module.num_classes:
        module = timm.create_model(name, num_classes=len(weight))
    load_state(module, state, path, name)
    return module


def _downloaded(timm: ModuleType, name: str) -> nn.Module:
    try:
        return timm.create_model(name, pretrained=True)
    except Exception as error:  # the hub's client has many kinds
        raise CaffeError(
            f"cannot download the weights of {TIMM}{name}: {summary(error)}\n"
            f"Give a state dict with -weights, or write {TIMM}{name}:{_RANDOM} for random ones"
        ) from None


def _labels(timm: ModuleType, module: Any) -> list[str]:
    subset = timm.data.infer_imagenet_subset(module)
    if not subset:
        return []
    names = timm.data.ImageNetInfo(subset)
    return [names.index_to_description(i).partition(",")[0] for i in range(names.num_classes())]
