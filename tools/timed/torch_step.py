"""Time a net in PyTorch, on a random batch that is already on the device.

plain     eager module, torch.optim, PyTorch's defaults
compiled  channels-last and torch.compile(mode="reduce-overhead"), as the tuning guide advises
expert    model and optimizer compiled, the whole step replayed as one CUDA graph
to_torch  as plain, but the module is ours, from the files in the working directory
"""

import argparse
import time
from collections.abc import Callable

import torch
from laps import report
from ports import PORTS
from torch import nn

from caffe_compat import TEST, TRAIN, to_torch

Step = Callable[[], object]


def captured(step: Step) -> Step:
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return lambda: (graph.replay(), step)  # holding `step` keeps its tensors alive


def make_optimizer(name: str, net: nn.Module, graphed: bool) -> torch.optim.Optimizer:
    if name == "SimpleNet":
        return torch.optim.Adadelta(net.parameters(), 0.1, 0.9, 1e-3, 0.005, capturable=graphed)
    return torch.optim.SGD(net.parameters(), 1e-4, 0.9, weight_decay=5e-4)


def make_step(mode: str, name: str, task: str, batch: int, device: str, precision: str) -> Step:
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = precision != "fp32"
    tuned, training = mode in ("compiled", "expert"), task == "train"
    torch.backends.cuda.matmul.allow_tf32 = tuned and precision != "fp32"
    layout = torch.channels_last if tuned else torch.contiguous_format
    if mode == "to_torch":
        net = to_torch("deploy.prototxt", "net.caffemodel", TRAIN if training else TEST).to(device)
    else:
        net = PORTS[name].build().to(device, memory_format=layout).train(training)
    x = torch.randn(batch, *PORTS[name].image, device=device).to(memory_format=layout)
    y = torch.randint(10, (batch,), device=device)

    def loss() -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=precision == "bf16"):
            return nn.functional.cross_entropy(net(x), y)

    graphed = mode == "expert" and x.is_cuda
    optimizer = make_optimizer(name, net, graphed)
    forward, update = loss, optimizer.step
    if mode == "compiled":
        forward = torch.compile(loss, mode="reduce-overhead")
    if mode == "expert":
        forward, update = torch.compile(loss), torch.compile(optimizer.step)

    def train() -> None:
        optimizer.zero_grad()
        forward().backward()
        update()

    step = train if training else torch.no_grad()(forward)
    return captured(step) if graphed else step


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("mode", choices=["plain", "compiled", "expert", "to_torch"])
    parser.add_argument("name", choices=PORTS)
    parser.add_argument("task", choices=["train", "test"])
    parser.add_argument("batch", type=int)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("precision", choices=["fp32", "tf32", "bf16"])
    args = parser.parse_args()
    wait = torch.cuda.synchronize if args.device == "cuda" else lambda: None
    report(time.perf_counter(), make_step(**vars(args)), wait)
