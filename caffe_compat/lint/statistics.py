"""BatchNorm statistics that Caffe reads as zeros, as they are when NVIDIA's fork stored them."""

from collections.abc import Iterator, Mapping, Sequence

from ..errors import Diagnostic
from ..files import StrPath
from ..layers.base import Layer
from ..layers.normalization import BatchNorm
from ..proto.binary import StoredBlob


def zero_factors(
    matches: Mapping[Layer, Sequence[StoredBlob]], path: StrPath
) -> Iterator[Diagnostic]:
    """One warning for all the layers whose stored sums are not zero, while their factor is."""
    spoilt = [
        layer
        for layer, blobs in matches.items()
        if isinstance(layer, BatchNorm)
        and len(blobs) == len(layer.blob_specs) == 3
        and not blobs[2].data.any()
        and any(blob.data.any() for blob in blobs[:2])
    ]
    if spoilt:
        others = f" (and that of {len(spoilt) - 1} more BatchNorm layers)" * (len(spoilt) > 1)
        yield spoilt[0].definition.describe(
            f"in {path} its third blob is 0{others}, so the stored mean and variance count as 0, "
            "as in Caffe; if they are finished averages, set that blob to 1"
        )
