"""The settings that nets run under."""

import ctypes
import os
import platform
import shutil
from importlib.util import find_spec

import torch

from ..data.feed import Feed
from ..glog import log
from .cpu import onednn
from .streams import SideStream

DTYPES = {
    "fp32": torch.float32,
    "tf32": torch.float32,
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
}

_CPU_RESIDENT_BYTES = 2**30
_GPU_RESIDENT_SHARE = 0.25  # of the free memory


class Engine:
    """A device and a precision. With `tuned` off, layers run one by one as they are written.

    `deterministic` makes a GPU repeat its results bit for bit, as the CPU always does.
    """

    def __init__(
        self,
        device: torch.device,
        precision: str | None = None,
        *,
        training: bool = False,
        tuned: bool = True,
        deterministic: bool = False,
    ) -> None:
        self.device, self.tuned, self.on_gpu = device, tuned, device.type == "cuda"
        self.deterministic = deterministic and self.on_gpu
        # Some of torch's deterministic kernels wait for the host, which a graph cannot.
        self.graphs = tuned and self.on_gpu and not deterministic
        if self.deterministic:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            torch.use_deterministic_algorithms(True)
        self.precision = precision or ("tf32" if training else "fp32")
        if self.precision == "tf32" and not self.on_gpu:
            self.precision = "fp32"
        self.dtype = DTYPES[self.precision]
        self.kernels = tuned and self.on_gpu and _triton_works(device)
        exact_cpu = not self.on_gpu and self.precision == "fp32"
        self.onednn = tuned and exact_cpu and onednn.is_available()
        self._room = _CPU_RESIDENT_BYTES
        if self.on_gpu:
            torch.cuda.set_device(device)
            self._room = int(_GPU_RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0])
        elif tuned:
            _keep_freed_memory()
        self.side = SideStream(enabled=tuned and self.on_gpu)

    @property
    def device_name(self) -> str:
        return torch.cuda.get_device_name(self.device) if self.on_gpu else "the CPU"

    def announce(self) -> None:
        if self.on_gpu:
            log.info(f"Using GPUs {self.device.index}")
            log.info(f"GPU {self.device.index}: {self.device_name}")
        else:
            log.info("Use CPU.")
        log.info(f"Precision: {self.precision}")

    def forward_context(self, steady_shapes: bool) -> torch.autocast:
        """Mixed precision. Also sets torch's global switches, which then hold for backward too."""
        if self.on_gpu:
            loose = self.precision != "fp32"
            torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = loose
            # Timing picks other algorithms from run to run.
            torch.backends.cudnn.benchmark = self.tuned and steady_shapes and not self.deterministic
        mixed = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if mixed else None, mixed, False)

    def claim_room(self, feed: Feed, passes: float) -> bool:
        """Set memory aside for all a feed's records, if they fit and will all be read."""
        if feed.source.stored_bytes > 2 * self._room:  # known without counting them
            return False
        if (
            worthwhile := feed.resident_bytes <= self._room
            and passes * feed.batch_size >= feed.source.size
        ):
            self._room -= feed.resident_bytes
        return worthwhile

    def synchronize(self) -> None:
        if self.on_gpu:
            torch.cuda.synchronize(self.device)


def _triton_works(device: torch.device) -> bool:
    needs = {
        "the triton package": find_spec("triton"),
        "a C compiler": os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang"),
        "compute capability 8.0": torch.cuda.get_device_capability(device) >= (8, 0),
    }
    if missing := [need for need, met in needs.items() if not met]:
        log.warning(f"Running without fused kernels, which need {' and '.join(missing)}.")
    return not missing


def _keep_freed_memory() -> None:
    """glibc returns large blocks to the system, so each step would fault all its pages in anew."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, libc = -1, -4, ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, -1)
