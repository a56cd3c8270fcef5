"""A source of seeded items. In forks of 2016 a Data layer takes other random numbers than in 1.0."""

from ..nets import GAUSSIAN, dims, layer


def uniform(top, shape, limit):
    options = f'{dims(shape)} data_filler {{ type: "uniform" max: {limit} }}'
    return layer("DummyData", f"-> {top}", f"dummy_data_param {{ {options} }}")


NOISE = layer(
    "DummyData", "-> data", f"dummy_data_param {{ {dims((6, 3, 4, 4))} data_filler {GAUSSIAN} }}"
) + uniform("label", (6,), 3.9)
