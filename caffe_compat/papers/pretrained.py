"""ImageNet weights for torchvision's models, as a caffemodel."""

from pathlib import Path

import torch

from ..convert.classifier import load_state, read_state
from ..convert.from_torch import from_torch
from ..errors import CaffeError, import_extra
from ..proto.weights.arrays import READERS


def write_pretrained(model: str, source: str | None, caffemodel: Path) -> None:
    """`source` is a state dict's file or a Hugging Face name; by default, torchvision's own."""
    from torchvision import models  # slow to import

    module = models.get_model(model)
    try:
        if source:
            load_state(module, read_state(_local_file(source)), source, model)
        else:
            module.load_state_dict(models.get_model_weights(model).DEFAULT.get_state_dict())
    except (CaffeError, OSError, RuntimeError, ValueError) as error:
        cause = " ".join(str(error).split())[:200]
        raise CaffeError(
            f"cannot take {model}'s weights from {source or 'torchvision'}: {cause}\n"
            "--pretrained takes a .safetensors or .pth file, or a name on huggingface.co"
        ) from None
    from_torch(module, torch.randn(1, 3, 224, 224)).save(None, caffemodel)


def _local_file(source: str) -> Path:
    if Path(source).exists() or Path(source).suffix in READERS:
        return Path(source)
    hub = import_extra("huggingface_hub", "pretrained")
    return Path(hub.hf_hub_download(source, "model.safetensors"))
