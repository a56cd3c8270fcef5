"""Compile for sm_90, without a GPU, the kernels that training launches; print their names."""

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from caffe_compat.engine import fused_update, proof
from caffe_compat.engine.engine import Engine
from caffe_compat.proto.definitions import read_solver
from caffe_compat.solver.solver import Solver

from ..nets import write_solver
from ..solver.test_solver import TYPES
from .cases import NETS


class AbsentH100:
    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)


compiled, launch = set(), JITFunction.run


def compile_only(self, *args, **options):
    assert launch(self, *args, **options | {"warmup": True}).asm["cubin"]
    compiled.add(self.__name__)


triton.runtime.driver.set_active(AbsentH100())
JITFunction.run = compile_only
proof.persisting = fused_update.persisting = lambda _: None  # no kernel runs here
cases = [(f'type: "{kind}" {settings}', "small", "bf16") for kind, settings in TYPES.items()]
cases += [
    ('regularization_type: "L1" snapshot_diff: true', "frozen norm", "fp16"),
    ("", "residual first, then dropout", "bf16"),
    ("", "lrn", "bf16"),
    ("", "relu6, pool and dropout", "bf16"),
    ("", "clip, dropout and pool", "bf16"),
    ("", "overlapping pools", "fp32"),
    ("", "pool within the chain", "bf16"),
]
for settings, name, precision in cases:
    engine = Engine(torch.device("cpu"), precision)
    engine.kernels = True
    Solver(read_solver(write_solver(settings, NETS[name])), engine).train_step(0.1)
print(*sorted(compiled))
