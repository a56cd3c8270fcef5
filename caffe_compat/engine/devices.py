"""Choosing a GPU, and describing one."""

from collections.abc import Iterator

import torch

from ..errors import CaffeError
from ..glog import log
from ..proto.definitions import SolverDefinition
from ..proto.schema import enum_name
from .ranks.place import Place, given_place

CPU = torch.device("cpu")


def has_gpu() -> bool:
    return torch.cuda.device_count() > 0


def requested_gpus(flag: str) -> list[torch.device]:
    """The devices that `-gpu 0,1` or `-gpu all` names. Each must exist."""
    count = torch.cuda.device_count()
    if not count:
        reason = "finds no GPU" if torch.backends.cuda.is_built() else "was built without CUDA"
        raise CaffeError(f"-gpu {flag}: this PyTorch {reason}")
    words = [word.strip() for word in flag.split(",")]
    known = [str(i) for i in range(count)]
    if flag != "all" and not set(words) <= set(known):
        raise CaffeError(f"-gpu {flag}: the GPUs here are {', '.join(known)}")
    if len(set(words)) < len(words):
        raise CaffeError(f"-gpu {flag}: name each GPU once")
    return [torch.device("cuda", int(i)) for i in (known if flag == "all" else words)]


def choose_device(flag: str | None, solver: SolverDefinition | None = None) -> torch.device:
    """`-gpu` if given; otherwise a GPU only if the solver file spells out `solver_mode: GPU`.

    The ranks of a machine take one each, in order: those of `-gpu`, or those from `device_id` on.
    A `device_id` that is a list gives each rank's.
    """
    place = given_place() or Place()
    if flag:
        if len(gpus := requested_gpus(flag)) <= place.local_rank:
            raise CaffeError(f"-gpu {flag}: too few for the {place.local_count} ranks here")
        return gpus[place.local_rank]
    if not solver or not solver.param.HasField("solver_mode"):
        return CPU
    if enum_name(solver.param, "solver_mode") == "CPU":
        return CPU
    count, wanted = torch.cuda.device_count(), solver.param.device_id + place.local_rank
    if listed := solver.param.device_ids:
        wanted = listed[place.local_rank % len(listed)]
    if not count:
        log.warning("solver_mode is GPU, but there is none here: running on the CPU.")
        return CPU
    if not 0 <= wanted < count:
        raise solver.error(
            f"there is no GPU {wanted} among the {count} here; try -gpu 0", "device_id"
        )
    return torch.device("cuda", wanted)


def describe_gpu(device: torch.device) -> Iterator[str]:
    """Those of Caffe's device_query lines that torch has figures for."""
    gpu = torch.cuda.get_device_properties(device)
    facts = {
        "Device id": device.index,
        "Major revision number": gpu.major,
        "Minor revision number": gpu.minor,
        "Name": gpu.name,
        "Total global memory": gpu.total_memory,
        "Total shared memory per block": getattr(gpu, "shared_memory_per_block", None),
        "Warp size": gpu.warp_size,
        "Number of multiprocessors": gpu.multi_processor_count,
    }
    return (f"{name + ':':31}{value}" for name, value in facts.items() if value is not None)
