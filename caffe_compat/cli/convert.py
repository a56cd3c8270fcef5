"""convert a net, solver, log, weights or mean to another format, and verify the result"""

from argparse import ArgumentParser, Namespace

from ..errors import printable
from ..proto.definitions import comma_separated
from .flags import add_state_flags, caffe_flag
from .input_shapes import add_input_shape_flag
from .preprocessing import add_preprocessing_flags, preprocessing_from


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "source",
        metavar="IN",
        help="a net, solver, log, weights, mean or ONNX model; torchvision:NAME or timm:NAME",
    )
    add(
        "target",
        metavar="OUT",
        help="ends in .prototxt, .json, .yaml; .py, .onnx; .caffemodel, .h5, .safetensors, .pt, "
        ".npz; .binaryproto or .npy",
    )
    caffe_flag(parser, "weights", "the net's weights, or a PyTorch state dict", metavar="FILE")
    add("--deploy", action="store_true", help="an Input for the data, and a Softmax for the loss")
    add("--fold-batchnorm", action="store_true", help="merge BatchNorm and Scale into convolutions")
    help = "merge the channel order, mean and scale into the net, so that it takes raw BGR pixels"
    add("--fold-preprocessing", action="store_true", help=help)
    for flag, end in ("--inputs", "start"), ("--outputs", "end"):
        help = f"cut the net, so that it {end}s at these blobs"
        add(flag, action="extend", default=[], type=comma_separated, metavar="A,B", help=help)
    add(
        "--target",
        dest="runtime",
        metavar="caffe|opencv|forks",
        help="who will load the net: Caffe 1.0, OpenCV 4, or a Caffe with the layers of any fork",
    )
    help = "types of layer, and fields such as ceil_mode, that it has besides"
    add("--allow", action="append", default=[], metavar="TYPE,...", help=help)
    add_input_shape_flag(parser)
    add_state_flags(parser)
    add_preprocessing_flags(parser)


def run(args: Namespace) -> None:
    from ..convert import convert

    result = convert(
        args.source,
        args.target,
        args.weights,
        deploy=args.deploy,
        fold_batchnorm=args.fold_batchnorm,
        fold_preprocessing=args.fold_preprocessing,
        preprocessing=preprocessing_from(args),
        input_shapes=dict(args.input_shape),
        inputs=args.inputs,
        outputs=args.outputs,
        level=args.level,
        stages=args.stage,
        runtime=args.runtime,
        allow=args.allow,
    )
    for note in result.notes:
        print(*map(printable, note.split("\n")), sep="\n")
    if result.difference is not None:
        print(f"Verified against the source: largest difference {result.difference:.3g}")
    for path in result.files:
        print(f"Wrote {printable(str(path))}")
