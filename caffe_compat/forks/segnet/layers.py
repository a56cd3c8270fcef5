"""SegNet's layers."""

from ...layers.base import register_layer
from ...layers.neuron import Dropout
from ...proto.binary import Shape
from ...proto.definitions import LayerDefinition


@register_layer("Dropout")
class BayesianDropout(Dropout):
    """With `sample_weights_test`, it drops in TEST too."""

    honours = ("dropout_param.sample_weights_test",)

    @classmethod
    def fits(cls, layer: LayerDefinition) -> bool:
        return bool(layer.param.dropout_param.sample_weights_test)

    def setup(self, *shapes: Shape) -> None:
        if self.param.dropout_param.sample_weights_test:
            self.training = self.phase_is_fixed = True
        super().setup(*shapes)
