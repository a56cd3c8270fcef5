"""The layers of SSD (weiliu89/caffe) and Fast R-CNN (rbgirshick/caffe-fast-rcnn)."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from ..proto.binary import Shape, describe
from ..proto.schema import FillerParameter, enum_name
from .base import Layer, register_layer, widen
from .loss import PairLoss, items


@register_layer("Normalize")
class Normalize(Layer):
    """x / |x| times a learned scale. The norm is of each item if `across_spatial`, else pixel."""

    def setup(self, *shapes: Shape) -> None:
        options = self.param.norm_param
        if not self.param.HasField("norm_param") or len(shapes[0]) < 2:
            raise self.error(
                "forks differ on Normalize; only SSD's, with a norm_param, is supported"
            )
        filler = (
            options.scale_filler if options.HasField("scale_filler") else FillerParameter(value=1)
        )
        self.add_blob("weight", () if options.channel_shared else shapes[0][1:2], filler)

    def forward(self, x: Tensor) -> Tensor:
        options, x = self.param.norm_param, widen(x)
        axes = list(range(1, x.ndim)) if options.across_spatial else [1]
        inverse = (x.square().sum(axes, keepdim=True) + options.eps).rsqrt()
        return x * inverse * self.blobs[0].view(-1, *[1] * (x.ndim - 2))


@register_layer("PriorBox")
class PriorBox(Layer):
    """The default boxes of each cell of a map, in shares of the image, and then their variances."""

    bottoms = (2, 2)

    def setup(self, *shapes: Shape) -> None:
        options, ratios = self.param.prior_box_param, [1.0]
        numbers = *options.min_size, *options.max_size, *options.aspect_ratio
        if not options.min_size or not all(0 < number < math.inf for number in numbers):
            raise self.error("it needs a min_size, and sizes and ratios above 0", "prior_box_param")
        if len(options.max_size) not in (0, len(options.min_size)) or len(options.variance) not in (
            0,
            1,
            4,
        ):
            cause = "give no max_size or one for each min_size, and one variance or four"
            raise self.error(cause, "prior_box_param")
        if {len(shape) for shape in shapes} != {4}:
            raise self.error("its bottoms, a map and the image, must have four axes")
        for ratio in options.aspect_ratio:
            if all(abs(ratio - known) >= 1e-6 for known in ratios):
                ratios += [ratio, 1 / ratio][: 1 + options.flip]
        sizes = []
        for i, side in enumerate(options.min_size):
            larger = [[math.sqrt(side * options.max_size[i])] * 2] if options.max_size else []
            shaped = [[side * math.sqrt(r), side / math.sqrt(r)] for r in ratios]
            sizes += shaped[:1] + larger + shaped[1:]
        self.register_buffer("sizes", torch.tensor(sizes), persistent=False)
        variances = torch.tensor(list(options.variance) or [0.1]).expand(4).clone()
        self.register_buffer("variances", variances, persistent=False)

    def forward(self, cells: Tensor, image: Tensor) -> Tensor:
        options, ends = self.param.prior_box_param, []
        for axis, side in (3, "w"), (2, "h"):
            extent = getattr(options, f"img_{side}") or options.img_size or image.shape[axis]
            step = getattr(options, f"step_{side}") or options.step or extent / cells.shape[axis]
            centres = (torch.arange(cells.shape[axis], device=cells.device) + options.offset) * step
            centres, half = (
                centres.view(-1, *[1] * (4 - axis)),
                self.get_buffer("sizes")[:, 3 - axis] / 2,
            )
            ends.append([(centres - half) / extent, (centres + half) / extent])
        (left, right), (top, bottom) = ends
        boxes = torch.stack(torch.broadcast_tensors(left, top, right, bottom), -1)
        boxes = boxes.clamp(0, 1) if options.clip else boxes
        return torch.stack([boxes, self.get_buffer("variances").expand_as(boxes)]).view(1, 2, -1)


Suppress = Callable[[Tensor, Tensor, float, float], Tensor]


def _suppress(boxes: Tensor, scores: Tensor, least: float, overlap: float) -> Tensor:
    """Each group's falling scores, with -inf for those too low or overlapped by a better box."""
    from torchvision.ops import nms  # slow to import

    left = torch.full_like(scores, -math.inf)
    for group, count in enumerate((scores > least).sum(1).tolist()):
        kept = nms(boxes[group, :count], scores[group, :count], overlap)
        left[group, kept] = scores[group, kept]
    return left


def _ranked(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The highest scores along the last axis, and their places. Of equals the first ranks first."""
    values, places = scores.sort(descending=True, stable=True)
    return values[..., :count], places[..., :count]


@register_layer("DetectionOutput")
class DetectionOutput(Layer):
    """From offsets, scores and priors: (1, 1, n, 7) rows of image, class, score and corners.

    Rows are by image, then class, then falling score. With none, each image gets a row of -1.
    """

    bottoms = (3, 3)
    shapes_vary = True

    def top_shapes(self, *shapes: Shape) -> list[Shape]:
        options, (offsets, scores, priors) = self.param.detection_output_param, shapes
        if options.nms_param.eta != 1:
            raise self.error(
                "adaptive suppression is not supported", "detection_output_param", "nms_param"
            )
        if (
            len(priors) < 3
            or priors[1] != 2
            or math.prod(priors[2:]) % 4
            or not (offsets and scores)
        ):
            given = f"{describe(offsets)}, {describe(scores)} and {describe(priors)}"
            raise self.error(f"its bottoms are {given}, not offsets, scores and 1 x 2 x 4n priors")
        count = math.prod(priors[2:]) // 4
        sets = 1 if options.share_location else options.num_classes
        sizes = math.prod(offsets[1:]), math.prod(scores[1:])
        if sizes != (count * sets * 4, count * options.num_classes) or offsets[0] != scores[0]:
            given = f"offsets {describe(offsets)} and scores {describe(scores)}"
            raise self.error(f"{given} do not fit {count} priors and {options.num_classes} classes")
        return [(1, 1, 1, 7)]

    def forward(
        self, offsets: Tensor, scores: Tensor, priors: Tensor, suppress: Suppress = _suppress
    ) -> Tensor:
        self.top_shapes(offsets.shape, scores.shape, priors.shape)
        options = self.param.detection_output_param
        rows = self._candidates(widen(offsets.detach()), widen(scores.detach()), priors)
        stated = options.HasField("confidence_threshold")
        least = options.confidence_threshold if stated else -math.inf
        groups = rows.flatten(0, 1)
        left = suppress(groups[..., 3:], groups[..., 2], least, options.nms_param.nms_threshold)
        rows = rows.flatten(1, 2)
        left = left.reshape(rows.shape[:2])
        if options.keep_top_k >= 0:
            best, places = _ranked(left, options.keep_top_k)
            left = torch.full_like(left, -math.inf).scatter(1, places, best)
        found = (left > -math.inf).flatten()
        blanks = F.pad(torch.arange(rows.shape[0]).to(rows)[:, None], (0, 6), value=-1)
        chosen = torch.cat([found.int(), (found.sum() == 0).int().expand(rows.shape[0])])
        return torch.cat([rows.flatten(0, 1), blanks])[chosen.nonzero()[:, 0]][None, None]

    def _candidates(self, offsets: Tensor, scores: Tensor, priors: Tensor) -> Tensor:
        """The `top_k` rows of each image and class, best first: (N, classes, top_k, 7)."""
        options, count = self.param.detection_output_param, offsets.shape[0]
        corners, variances = priors[0].reshape(2, -1, 1, 4)
        boxes = self._decode(offsets.reshape(count, len(corners), -1, 4), corners, variances)
        classes = [c for c in range(options.num_classes) if c != options.background_label_id]
        labels = torch.tensor(classes, dtype=torch.int64, device=scores.device)
        by_class = scores.reshape(count, len(corners), -1).index_select(2, labels).transpose(1, 2)
        limit = options.nms_param.top_k if options.nms_param.HasField("top_k") else -1
        ranked, order = _ranked(by_class, limit if limit >= 0 else len(corners))
        boxes = boxes if options.share_location else boxes.index_select(2, labels)
        boxes = boxes.transpose(1, 2).expand(-1, len(classes), -1, -1)
        boxes = boxes.gather(2, order[..., None].expand(-1, -1, -1, 4))
        images = torch.arange(count, device=scores.device)
        names = (
            each.to(ranked).expand_as(ranked) for each in (images[:, None, None], labels[:, None])
        )
        return torch.cat([torch.stack([*names, ranked], -1), boxes], -1)

    def _decode(self, offsets: Tensor, corners: Tensor, variances: Tensor) -> Tensor:
        options = self.param.detection_output_param
        code, sizes = enum_name(options, "code_type"), corners[..., 2:] - corners[..., :2]
        offsets = offsets if options.variance_encoded_in_target else offsets * variances
        if code != "CENTER_SIZE":
            return corners + offsets * (1 if code == "CORNER" else sizes.repeat(1, 1, 2))
        centres = (corners[..., :2] + corners[..., 2:]) / 2 + offsets[..., :2] * sizes
        halves = offsets[..., 2:].exp() * sizes / 2
        return torch.cat([centres - halves, centres + halves], -1)


@register_layer("ROIPooling")
class ROIPooling(Layer):
    """Max-pools each region, a row of image index and corners, to pooled_h x pooled_w."""

    bottoms = (2, 2)
    shapes_vary = True  # checking the regions waits for the device

    def top_shapes(self, *shapes: Shape) -> list[Shape]:
        options, (cells, regions) = self.param.roi_pooling_param, shapes
        if len(cells) != 4 or math.prod(regions[1:]) != 5:
            raise self.error(
                f"it needs a map and rows of five, not {describe(cells)} and {describe(regions)}"
            )
        return [(regions[0], cells[1], options.pooled_h, options.pooled_w)]

    def forward(self, x: Tensor, regions: Tensor) -> Tensor:
        from torchvision.ops import roi_pool

        size = self.top_shapes(x.shape, regions.shape)[0][2:]
        rows = widen(regions.detach()).reshape(-1, 5)
        if not ((rows[:, 0] >= 0) & (rows[:, 0] < len(x))).all():
            raise self.error(f"a region is of an image outside the batch of {len(x)}")
        return roi_pool(
            widen(x).contiguous(), rows, size, self.param.roi_pooling_param.spatial_scale
        )


@register_layer("SmoothL1Loss")
class SmoothL1Loss(PairLoss):
    """Σ outer f(inner (a - b)) / N, f being quadratic within 1 / sigma². Weights are optional."""

    bottoms = (2, 4)

    def setup(self, *shapes: Shape) -> None:
        if not self.param.smooth_l1_loss_param.sigma > 0:
            raise self.error("sigma must be positive", "smooth_l1_loss_param", "sigma")

    def forward(self, a: Tensor, b: Tensor, *weights: Tensor) -> Tensor:
        inner, outer, *_ = *(self.paired(a, weight.detach())[1] for weight in weights), 1, 1
        errors = torch.sub(*self.paired(a, b)) * inner
        beta = 1 / self.param.smooth_l1_loss_param.sigma**2
        terms = F.smooth_l1_loss(errors, torch.zeros_like(errors), reduction="none", beta=beta)
        return (terms * outer).sum() / items(a)
