"""Compile for sm_90, without a GPU, the kernels that training launches.

It prints their names, and then those of which a variant was not compiled ahead.
"""

import gc

import torch
import triton
from triton.runtime.jit import JITFunction

from caffe_compat.engine import fused_update, proof
from caffe_compat.engine.engine import Engine
from caffe_compat.proto.definitions import read_solver
from caffe_compat.solver.solver import Solver

from ..nets import write_solver
from ..solver.test_solver import TYPES
from .absent_gpu import AbsentH100
from .cases import NETS

driver, launch = AbsentH100(), JITFunction.run
compiled, unforeseen = set(), set()


def compile_only(self, *args, warmup, **options):
    assert gc.isenabled() != warmup  # off only while threads may be parsing source
    variant = launch(self, *args, warmup=True, **options)
    if not warmup:
        assert variant.asm["cubin"]
        compiled.add(self.__name__)
        if variant.hash not in driver.launchable:
            unforeseen.add(self.__name__)
    return variant


triton.runtime.driver.set_active(driver)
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
print(*sorted(unforeseen))
