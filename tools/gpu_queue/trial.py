"""A project in which every experiment takes moments: batches of two, from a few random images."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from caffe_compat.data.published import Splits
from caffe_compat.data.standard import DATA_SETS, default_folder, make_data_set
from caffe_compat.papers.experiments import experiments
from caffe_compat.shipped_files import copy_shipped_files


def make_project(source: Path) -> None:
    """In the working directory. `source` gets random stand-ins for the ImageNet weights."""
    from torchvision import models  # slow to import

    for path, _ in copy_shipped_files(Path()):
        path.write_text(re.sub(r"batch_size: \d+", "batch_size: 2", path.read_text()))
    subjects = experiments().values()
    for name, pad in {(subject.data, subject.pad) for subject in subjects}:
        read = partial(_random_images, (1, 28, 28) if name == "mnist" else (3, 32, 32))
        with patch.dict(DATA_SETS, {name: replace(DATA_SETS[name], read=read)}):
            make_data_set(name, default_folder(name), source, pad)
    source.mkdir()
    for model in {subject.pretrained for subject in subjects if subject.pretrained}:
        torch.save(models.get_model(model).state_dict(), source / f"{model}.pth")


def _random_images(shape: tuple[int, ...], _: Path) -> Splits:
    images = np.random.default_rng(0).integers(256, size=(8, *shape), dtype=np.uint8)
    return dict.fromkeys(("train", "test"), (images, np.arange(8)))
