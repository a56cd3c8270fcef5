"""pycaffe's `draw`. The pictures are those of the `draw` command."""

import copy
from pathlib import Path
from typing import Any

from ..files import StrPath, write_atomically
from ..proto.definitions import NetDefinition
from ..proto.origin import Origin, Source
from ..proto.schema import NetParameter, NetState
from ..views.draw import drawing
from ..views.subject import Subject

_FORMATS = {"raw": "dot", "jpeg": "jpg"}  # pydot's other names for them


def draw_net(
    caffe_net: NetParameter,
    rankdir: str,
    ext: str = "png",
    phase: int | None = None,
    display_lrm: bool = False,
) -> bytes:
    """A NetParameter as the content of a picture's file. With no phase, it has every layer."""
    net = NetDefinition(copy.deepcopy(caffe_net), Origin(Source("the net")))
    for layer in net.param.layer:
        if phase is None:
            del layer.include[:], layer.exclude[:]
        if display_lrm and any(spec.lr_mult for spec in layer.param):
            layer.name += f" (lr_mult {', '.join(f'{spec.lr_mult:g}' for spec in layer.param)})"
    subject = Subject(net, NetState(phase=phase))
    return drawing.draw_net(subject, _FORMATS.get(ext.lower(), ext.lower()), rankdir)


def draw_net_to_file(
    caffe_net: NetParameter,
    filename: StrPath,
    rankdir: str = "LR",
    phase: int | None = None,
    display_lrm: bool = False,
) -> None:
    ext = Path(filename).suffix.removeprefix(".")
    write_atomically(filename, [draw_net(caffe_net, rankdir, ext, phase, display_lrm)])


def get_pydot_graph(
    caffe_net: NetParameter,
    rankdir: str,
    label_edges: bool = True,
    phase: int | None = None,
    display_lrm: bool = False,
) -> Any:
    """For scripts that go on to use pydot. Sizes are in the boxes, so no edge has a label."""
    import pydot  # type: ignore[import-not-found, unused-ignore]

    source = draw_net(caffe_net, rankdir, "dot", phase, display_lrm)
    return pydot.graph_from_dot_data(source.decode())[0]
