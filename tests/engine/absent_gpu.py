"""A Triton driver that compiles for an H100 without one."""

from triton.backends.compiler import GPUTarget


class AbsentH100:
    def __init__(self):
        self.launchable = set()  # the hashes of the variants whose launchers were asked for

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)

    def launcher_cls(self, source, metadata):
        self.launchable.add(metadata.hash)
