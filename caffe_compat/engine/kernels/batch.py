"""A Data layer as one kernel: gather, subtract the mean, scale, crop and mirror, channels-last."""

import triton
import triton.language as tl
from torch import Tensor

from ...layers.data import ImageSource
from .launches import Kernel

_BLOCK = 1024


@Kernel
@triton.jit
def gather_batch(
    IMAGES, LABELS, PLAN, MEAN, DATA, BATCH_LABELS, scale, count, batch_size,
    CHANNELS: tl.constexpr, HEIGHT: tl.constexpr, WIDTH: tl.constexpr,
    SOURCE_H: tl.constexpr, SOURCE_W: tl.constexpr, CROPPED: tl.constexpr,
    MEAN_C: tl.constexpr, MEAN_H: tl.constexpr, MEAN_W: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask, pixel, c = i < count, i // CHANNELS, i % CHANNELS
    h, w, plan = pixel // WIDTH % HEIGHT, pixel % WIDTH, PLAN + pixel // (WIDTH * HEIGHT) * 4
    w = tl.where(tl.load(plan + 3, mask, 0) > 0, WIDTH - 1 - w, w)
    whole_h, whole_w = h + tl.load(plan + 1, mask, 0), w + tl.load(plan + 2, mask, 0)
    if not CROPPED:
        h, w = whole_h, whole_w
    image = tl.load(plan, mask, 0).to(tl.int64) * (CHANNELS * SOURCE_H * SOURCE_W)
    x = tl.load(IMAGES + image + ((c * SOURCE_H + h) * SOURCE_W + w), mask).to(tl.float32)
    # The remainders broadcast a mean that is one value, or one for each channel.
    mean = MEAN + (c % MEAN_C * MEAN_H + whole_h % MEAN_H) * MEAN_W + whole_w % MEAN_W
    tl.store(DATA + i, (x - tl.load(mean, mask)) * scale, mask)
    labelled = i < batch_size
    label = tl.load(LABELS + tl.load(PLAN + i * 4, labelled, 0), labelled)
    tl.store(BATCH_LABELS + i, label, labelled)


def transformed_batch(layer: ImageSource) -> tuple[Tensor, ...]:
    batch, mean, crop = layer.batch, layer.mean_image, layer.transform.crop
    assert batch
    size, (channels, *source) = len(batch.plan), batch.images.shape[1:]
    height, width = (crop, crop) if crop else source
    data, labels = mean.new_empty(size, height, width, channels), mean.new_empty(size)
    gather_batch[triton.cdiv(data.numel(), _BLOCK),](
        batch.images, batch.labels, batch.plan, mean, data, labels,
        layer.transform.scale, data.numel(), size,
        channels, height, width, *source, batch.cropped, *mean.shape, _BLOCK,
    )  # fmt: skip
    return (data.movedim(-1, 1), labels)[: len(layer.shapes)]
