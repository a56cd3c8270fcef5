"""ReLU6 in fused chains."""

from ...engine.activations import ACTIVATIONS, Activation, between, clip
from ...proto.schema import LayerParameter
from .layers import ReLU6


def _relu6(param: LayerParameter) -> Activation | None:
    if param.relu6_param.negative_slope:
        return None
    return Activation(clip, between, (0.0, 6.0), pools_first=True)


ACTIVATIONS[ReLU6] = _relu6
