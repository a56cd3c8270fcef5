"""The message classes of caffe.proto, with the fields of its forks.

They live in a private pool, so another package's `caffe_pb2` can share the process, and come from
a descriptor set, which unlike generated code loads on every protobuf release.
"""

import copyreg
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.message import Message

from .merge import compiled, merge_forks

if TYPE_CHECKING:  # a stub, which tools/type-schema writes
    from caffe_messages import *  # noqa: F403

TRAIN, TEST = 0, 1

# The layer types of Caffe's master branch.
CAFFE_LAYER_TYPES = """
    AbsVal Accuracy ArgMax BatchNorm BatchReindex Bias BNLL Clip Concat ContrastiveLoss Convolution
    Crop Data Deconvolution Dropout DummyData Eltwise ELU Embed EuclideanLoss Exp Filter Flatten
    HDF5Data HDF5Output HingeLoss Im2col ImageData InfogainLoss InnerProduct Input Log LRN LSTM
    LSTMUnit MemoryData MultinomialLogisticLoss MVN Parameter Pooling Power PReLU Python Reduction
    ReLU Reshape RNN Scale Sigmoid SigmoidCrossEntropyLoss Silence Slice Softmax SoftmaxWithLoss
    Split SPP Swish TanH Threshold Tile WindowData
""".split()  # noqa: SIM905

_schema = compiled(Path(__file__).with_name("caffe.desc"))
ADDED = merge_forks(_schema)
_pool = descriptor_pool.DescriptorPool()
_pool.Add(_schema)
FILE = _pool.FindFileByName("caffe.proto")


@cache
def class_of(kind: Any) -> Any:
    """Before 4.25, protobuf crashes on a message whose class nobody has made and kept."""
    made = message_factory.GetMessageClass(kind)
    for nested in kind.nested_types:
        setattr(made, nested.name, class_of(nested))
    return made


def message_class(name: str) -> Any:
    return class_of(FILE.message_types_by_name[name])


def enum_name(message: Message, field: str) -> str:
    """The value of an enum field as a prototxt spells it."""
    enum: Any = message.DESCRIPTOR.fields_by_name[field].enum_type
    return str(enum.values_by_number[getattr(message, field)].name)


def is_repeated(message: Message, field: str) -> bool:
    return repeats(message.DESCRIPTOR.fields_by_name[field])


def repeats(field: Any) -> bool:
    # FieldDescriptor has `label` in old protobuf releases and `is_repeated` in new ones.
    repeated = getattr(field, "is_repeated", None)
    return bool(field.label == field.LABEL_REPEATED if repeated is None else repeated)


def _unpickle(name: str, serialised: bytes) -> Message:
    return message_class(name).FromString(serialised)


def _pickle(message: Message) -> tuple[Any, ...]:
    return _unpickle, (message.DESCRIPTOR.name, message.SerializePartialToString())


for _name in FILE.message_types_by_name:
    globals()[_name] = message_class(_name)
    # Modules hold messages, and torch.save(module) cannot find these classes by name.
    copyreg.pickle(message_class(_name), _pickle)
