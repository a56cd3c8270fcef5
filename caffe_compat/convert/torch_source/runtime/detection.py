"""The layers of SSD and Fast R-CNN, without torchvision."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn


@dataclass(eq=False)
class PriorBox(nn.Module):
    """The default boxes of each cell of a map, in shares of the image, and then their variances.

    Pairs are (width, height). An image size or step of 0 is worked out from the inputs.
    """

    sizes: Sequence[tuple[float, float]]
    variances: Sequence[float]
    image_size: tuple[int, int] = (0, 0)
    step: tuple[float, float] = (0, 0)
    offset: float = 0.5
    clip: bool = False

    def __post_init__(self) -> None:
        super().__init__()

    def forward(self, cells: Tensor, image: Tensor) -> Tensor:
        extents, lines = [], []
        for axis, extent, step in zip((3, 2), self.image_size, self.step, strict=True):
            extents.append(extent or image.shape[axis])
            places = torch.arange(cells.shape[axis], device=cells.device) + self.offset
            lines.append(places * (step or extents[-1] / len(places)))
        centres = torch.stack(torch.meshgrid(lines, indexing="xy"), -1).view(-1, 1, 2)
        halves = centres.new_tensor(self.sizes) / 2
        boxes = torch.cat([centres - halves, centres + halves], -1) / halves.new_tensor(extents * 2)
        variances = boxes.new_tensor(self.variances).expand_as(boxes)
        return torch.stack([boxes.clamp(0, 1) if self.clip else boxes, variances]).view(1, 2, -1)


def suppress(boxes: Tensor, threshold: float) -> list[int]:
    """Of boxes ranked best first, those that overlap no better one that is kept."""
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    kept, left = [], torch.arange(len(boxes), device=boxes.device)
    while len(left):
        best, left = int(left[0]), left[1:]
        kept.append(best)
        sides = boxes[left, 2:].minimum(boxes[best, 2:]) - boxes[left, :2].maximum(boxes[best, :2])
        common = sides.clamp(min=0).prod(1)
        left = left[~(common / (areas[left] + areas[best] - common) > threshold)]
    return kept


@dataclass(eq=False)
class DetectionOutput(nn.Module):
    """From offsets, scores and priors: (1, 1, n, 7) rows of image, class, score and corners.

    Rows are by image, then class, then falling score. With none, each image gets a row of -1.
    """

    code_type: str
    nms_threshold: float
    confidence_threshold: float = -math.inf
    top_k: int | None = None  # of each class, before suppression
    keep_top_k: int | None = None  # of each image, after it
    background: int = 0
    variance_in_offsets: bool = False

    def __post_init__(self) -> None:
        super().__init__()

    @torch.no_grad()
    def forward(self, offsets: Tensor, scores: Tensor, priors: Tensor) -> Tensor:
        anchors, variances = priors[0].view(2, -1, 1, 4)
        offsets = offsets.reshape(len(offsets), len(anchors), -1, 4)
        scores = scores.reshape(len(scores), len(anchors), -1)
        boxes = self.decode(offsets if self.variance_in_offsets else offsets * variances, anchors)
        boxes = boxes.expand(*scores.shape, 4)
        rows = torch.cat([self.detect(i, boxes[i], scores[i]) for i in range(len(scores))])
        if not len(rows):
            rows = scores.new_tensor([[i, *[-1] * 6] for i in range(len(scores))])
        return rows[None, None]

    def decode(self, offsets: Tensor, anchors: Tensor) -> Tensor:
        low, high = anchors.chunk(2, -1)
        if self.code_type == "CORNER":
            return anchors + offsets
        if self.code_type == "CORNER_SIZE":
            return anchors + offsets * (high - low).tile(2)
        shift, growth = offsets.chunk(2, -1)
        centres, halves = (low + high) / 2 + shift * (high - low), growth.exp() * (high - low) / 2
        return torch.cat([centres - halves, centres + halves], -1)

    def detect(self, image: int, boxes: Tensor, scores: Tensor) -> Tensor:
        rows = boxes.new_zeros(0, 7)
        for label in (label for label in range(scores.shape[1]) if label != self.background):
            names = boxes.new_tensor([image, label]).expand(len(boxes), 2)
            found = torch.cat([names, scores[:, label, None], boxes[:, label]], 1)
            found = best_rows(found[found[:, 2] > self.confidence_threshold], self.top_k)
            rows = torch.cat([rows, found[suppress(found[:, 3:], self.nms_threshold)]])
        rows = best_rows(rows, self.keep_top_k)
        return rows[rows[:, 1].argsort(stable=True)]


def best_rows(rows: Tensor, count: int | None) -> Tensor:
    return rows[rows[:, 2].argsort(descending=True, stable=True)[:count]]


def roi_pool(x: Tensor, regions: Tensor, height: int, width: int, scale: float) -> Tensor:
    """Max-pools each region, a row of image index and corners, to height x width."""

    def bins(first: int, last: int, count: int) -> list[slice]:
        edges = torch.arange(count + 1) * (torch.tensor(max(last - first + 1, 1)) / count)
        starts, ends = ((e + first).clamp(min=0).long() for e in (edges.floor(), edges.ceil()))
        return list(map(slice, starts[:-1].tolist(), ends[1:].tolist()))

    regions = regions.detach().reshape(-1, 5)
    scaled = regions[:, 1:] * scale
    corners = (scaled + scaled.sign() / 2).long().tolist()  # halves round away from zero
    pooled = [
        cells.flatten(1).max(1).values if cells.numel() else x.new_zeros(len(cells))
        for image, (left, top, right, bottom) in zip(regions[:, 0].long(), corners, strict=True)
        for rows in bins(top, bottom, height)
        for columns in bins(left, right, width)
        for cells in [x[image, :, rows, columns]]
    ]
    return torch.stack(pooled).view(len(regions), height, width, -1).permute(0, 3, 1, 2)
