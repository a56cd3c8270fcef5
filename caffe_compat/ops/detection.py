"""The maths of SSD and Fast R-CNN. Where torchvision has been imported, its kernels speed it up."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .tensors import widen

CodeType = Literal["CORNER", "CENTER_SIZE", "CORNER_SIZE"]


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
    shifts: Sequence[tuple[float, float]] = ()  # of each size's box from the cell's centre
    shifts_in_cells: bool = False  # or else in pixels

    def __post_init__(self) -> None:
        super().__init__()
        self.halves: Tensor
        self.nudges: Tensor
        self.spreads: Tensor
        nudges = torch.tensor(self.shifts or [(0, 0)], dtype=torch.float32)
        self.register_buffer("halves", torch.tensor(self.sizes) / 2, persistent=False)
        self.register_buffer("nudges", nudges, persistent=False)
        self.register_buffer("spreads", torch.tensor(self.variances), persistent=False)

    def forward(self, cells: Tensor, image: Tensor) -> Tensor:
        ends = []
        for side, axis in enumerate((3, 2)):
            extent = self.image_size[side] or image.shape[axis]
            step = self.step[side] or extent / cells.shape[axis]
            centres = (torch.arange(cells.shape[axis], device=cells.device) + self.offset) * step
            centres, half = centres.view(-1, *[1] * (side + 1)), self.halves[:, side]
            if self.shifts:
                centres = centres + self.nudges[:, side] * (step if self.shifts_in_cells else 1)
            # Rounded once, as in SSD: the last bit decides between priors that overlap a box alike.
            ends.append([((centres.double() + x) / extent).float() for x in (-half, half)])
        (left, right), (top, bottom) = ends
        boxes = torch.stack(torch.broadcast_tensors(left, top, right, bottom), -1)
        boxes = boxes.clamp(0, 1) if self.clip else boxes
        return torch.stack([boxes, self.spreads.expand_as(boxes)]).view(1, 2, -1)


def encode_boxes(boxes: Tensor, priors: Tensor, code_type: CodeType) -> Tensor:
    """Their offsets from the priors, before any variances."""
    sizes = priors[..., 2:] - priors[..., :2]
    if code_type != "CENTER_SIZE":
        return (boxes - priors) / (1 if code_type == "CORNER" else sizes.tile(2))
    moves = (boxes[..., :2] + boxes[..., 2:]) / 2 - (priors[..., :2] + priors[..., 2:]) / 2
    return torch.cat([moves / sizes, ((boxes[..., 2:] - boxes[..., :2]) / sizes).log()], -1)


def decode_boxes(offsets: Tensor, priors: Tensor, code_type: CodeType) -> Tensor:
    sizes = priors[..., 2:] - priors[..., :2]
    if code_type != "CENTER_SIZE":
        return priors + offsets * (1 if code_type == "CORNER" else torch.cat([sizes, sizes], -1))
    centres = (priors[..., :2] + priors[..., 2:]) / 2 + offsets[..., :2] * sizes
    halves = offsets[..., 2:].exp() * sizes / 2
    return torch.cat([centres - halves, centres + halves], -1)


def pairwise_overlaps(boxes: Tensor, others: Tensor) -> Tensor:
    """Intersection over union of n boxes with m others, or each with m of its own: (n, m)."""
    a, b = boxes[:, None].unbind(-1), others.unbind(-1)
    width, height = ((a[i + 2].minimum(b[i + 2]) - a[i].maximum(b[i])).clamp(min=0) for i in (0, 1))
    common, areas = width * height, [(x[2] - x[0]) * (x[3] - x[1]) for x in (a, b)]
    return (common / (areas[0] + areas[1] - common)).where(common > 0, 0)


def nms(boxes: Tensor, scores: Tensor, overlap: float) -> Tensor | list[int]:
    """Of boxes ranked best first, the places of those that overlap no better one that is kept."""
    if hasattr(torch.ops.torchvision, "nms"):
        return torch.ops.torchvision.nms(boxes, scores, overlap)
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    kept, left = [], torch.arange(len(boxes), device=boxes.device)
    while len(left):
        best, left = int(left[0]), left[1:]
        kept.append(best)
        sides = boxes[left, 2:].minimum(boxes[best, 2:]) - boxes[left, :2].maximum(boxes[best, :2])
        common = sides.clamp(min=0).prod(1)
        left = left[~(common / (areas[left] + areas[best] - common) > overlap)]
    return kept


def adaptive_nms(boxes: Tensor, scores: Tensor, overlap: float, eta: float) -> Tensor:
    """As `nms`, but while `overlap` is above a half, each box that is kept multiplies it by eta."""
    left, worst = torch.arange(len(boxes), device=boxes.device), scores.new_zeros(len(boxes))
    kept, limit = [], scores.new_tensor(overlap)
    while len(left) and limit > 0.5:
        kept.append(left[:1])
        worst, limit = worst.maximum(pairwise_overlaps(boxes[left[:1]], boxes)[0]), limit * eta
        left = left[1:][worst[left[1:]] <= limit]
    return torch.cat([*kept, left[nms(boxes[left], scores[left], float(limit))]])


def suppressed(
    boxes: Tensor, scores: Tensor, least: float, overlap: float, eta: float = 1
) -> Tensor:
    """Each group's falling scores, with -inf for those too low or overlapped by a better box."""
    left = torch.full_like(scores, -math.inf)
    for group, count in enumerate((scores > least).sum(1).tolist()):
        rivals = boxes[group, :count], scores[group, :count], overlap
        kept = nms(*rivals) if eta == 1 else adaptive_nms(*rivals, eta)
        left[group, kept] = scores[group, kept]
    return left


def best_scores(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The highest along the last axis, and their places. Of equals the first ranks first."""
    values, places = scores.sort(descending=True, stable=True)
    return values[..., :count], places[..., :count]


@dataclass(eq=False)
class DetectionOutput(nn.Module):
    """From offsets, scores and priors: (1, 1, n, 7) rows of image, class, score and corners.

    Rows are by image, then class, then falling score. With none, each image gets a row of -1.
    """

    classes: int
    code_type: CodeType
    nms_threshold: float
    confidence_threshold: float = -math.inf
    top_k: int = -1  # of each class, before suppression; negative for all
    keep_top_k: int = -1  # of each image, after suppression
    background: int = 0
    share_location: bool = True
    variance_in_offsets: bool = False
    eta: float = 1

    def __post_init__(self) -> None:
        super().__init__()

    def forward(
        self,
        offsets: Tensor,
        scores: Tensor,
        priors: Tensor,
        suppress: Callable[[Tensor, Tensor, float, float, float], Tensor] = suppressed,
    ) -> Tensor:
        rows = self.candidates(widen(offsets.detach()), widen(scores.detach()), priors)
        groups, least = rows.flatten(0, 1), self.confidence_threshold
        left = suppress(groups[..., 3:], groups[..., 2], least, self.nms_threshold, self.eta)
        rows = rows.flatten(1, 2)
        left = left.reshape(rows.shape[:2])
        if self.keep_top_k >= 0:
            best, places = best_scores(left, self.keep_top_k)
            left = torch.full_like(left, -math.inf).scatter(1, places, best)
        found = (left > -math.inf).flatten()
        blanks = F.pad(torch.arange(rows.shape[0]).to(rows)[:, None], (0, 6), value=-1)
        chosen = torch.cat([found.int(), (found.sum() == 0).int().expand(rows.shape[0])])
        return torch.cat([rows.flatten(0, 1), blanks])[chosen.nonzero()[:, 0]][None, None]

    def candidates(self, offsets: Tensor, scores: Tensor, priors: Tensor) -> Tensor:
        """The `top_k` rows of each image and class, best first: (N, classes, top_k, 7)."""
        count, (corners, variances) = offsets.shape[0], priors[0].reshape(2, -1, 1, 4)
        offsets = offsets.reshape(count, len(corners), -1, 4)
        offsets = offsets if self.variance_in_offsets else offsets * variances
        boxes = decode_boxes(offsets, corners, self.code_type)
        classes = [label for label in range(self.classes) if label != self.background]
        labels = torch.tensor(classes, dtype=torch.int64, device=scores.device)
        scores = scores.reshape(count, len(corners), self.classes).index_select(2, labels)
        limit = self.top_k if self.top_k >= 0 else len(corners)
        ranked, order = best_scores(scores.transpose(1, 2), limit)
        boxes = boxes if self.share_location else boxes.index_select(2, labels)
        boxes = boxes.transpose(1, 2).expand(-1, len(classes), -1, -1)
        boxes = boxes.gather(2, order[..., None].expand(-1, -1, -1, 4))
        images = torch.arange(count, device=scores.device)[:, None, None]
        names = (each.to(ranked).expand_as(ranked) for each in (images, labels[:, None]))
        return torch.cat([torch.stack([*names, ranked], -1), boxes], -1)


def roi_pool(x: Tensor, regions: Tensor, height: int, width: int, scale: float) -> Tensor:
    """Max-pools each region, a row of image index and corners, to height x width."""
    x, regions = widen(x).contiguous(), widen(regions.detach()).reshape(-1, 5)
    if not ((regions[:, 0] >= 0) & (regions[:, 0] < len(x))).all():
        raise IndexError(f"a region is of an image outside the batch of {len(x)}")
    if hasattr(torch.ops.torchvision, "roi_pool"):
        return torch.ops.torchvision.roi_pool(x, regions, scale, height, width)[0]

    def bins(first: int, last: int, count: int) -> list[slice]:
        edges = torch.arange(count + 1) * (torch.tensor(max(last - first + 1, 1)) / count)
        starts, ends = ((e + first).clamp(min=0).long() for e in (edges.floor(), edges.ceil()))
        return list(map(slice, starts[:-1].tolist(), ends[1:].tolist()))

    exact = regions[:, 1:] * scale
    corners = (exact + exact.sign() / 2).long().tolist()  # halves round away from zero
    pooled = [
        cells.flatten(1).max(1).values if cells.numel() else x.new_zeros(len(cells))
        for image, (left, top, right, bottom) in zip(regions[:, 0].long(), corners, strict=True)
        for rows in bins(top, bottom, height)
        for columns in bins(left, right, width)
        for cells in [x[image, :, rows, columns]]
    ]
    return torch.stack(pooled).view(len(regions), height, width, -1).permute(0, 3, 1, 2)
