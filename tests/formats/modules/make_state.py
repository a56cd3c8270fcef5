"""How the state dicts here were made: run in an empty folder, with that release on the path.

python make_state.py RELEASE
"""

import shutil
import sys
from pathlib import Path

import torch

import caffe_compat as caffe

HERE = Path(__file__).parent


@caffe.register_layer("StoredGate")
class StoredGate(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("passes", torch.zeros(1))
        self.up, self.down = torch.nn.Linear(3, 3), torch.nn.Linear(3, 3)

    def forward(self, x):
        self.passes += self.training
        return self.up(self.down(x).tanh()) / self.passes.clamp(min=1)


if __name__ == "__main__":
    shutil.copy(HERE / "state.prototxt", ".")
    torch.manual_seed(0)
    net = caffe.to_torch("state.prototxt", phase=caffe.TRAIN, seed=1)
    optimizer, x = torch.optim.SGD(net.parameters(), 0.1), torch.randn(4, 2, 4, 4)
    for _ in range(3):
        optimizer.zero_grad()
        net(x + torch.randn_like(x)).square().mean().backward()
        optimizer.step()
    saved = {"state_dict": net.state_dict(), "x": x, "y": net.eval()(x).detach()}
    torch.save(saved, HERE / f"state-{sys.argv[1]}.pt")
    if hasattr(net, "_plan"):
        torch.save(net, HERE / f"whole-{sys.argv[1]}.pt")
