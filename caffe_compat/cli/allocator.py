"""Tuning the C library's allocator, which is for a command to do, and never for a library call."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4


def keep_freed_memory(beside_a_script: bool = False) -> None:
    """glibc returns large blocks to the system, so each step would fault all its pages in anew.

    A script's own data may be huge, so beside one, blocks of 256 MB and more are still returned.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_TRIM_THRESHOLD, -1)
    if not beside_a_script:
        mallopt(_MMAP_MAX, 0)
    elif not mallopt(_MMAP_THRESHOLD, 256 << 20):
        mallopt(_MMAP_THRESHOLD, 32 << 20)  # the most that glibc took before 2.35
