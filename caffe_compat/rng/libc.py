"""glibc's unseeded rand(), with which Caffe shuffles HDF5 data whatever the random_seed."""

from collections import deque


class LibcRandom:
    def __init__(self, seed: int = 1) -> None:
        self.state = deque([seed], maxlen=31)
        for _ in range(30):
            self.state.append(16807 * self.state[-1] % (2**31 - 1))
        self.state.rotate(-3)
        for _ in range(310):
            self.next()

    def next(self) -> int:
        self.state.append((self.state[0] + self.state[-3]) % 2**32)
        return self.state[-1] >> 1

    def shuffle(self, items: list[int]) -> None:
        for i in range(1, len(items)):
            j = self.next() % (i + 1)
            items[i], items[j] = items[j], items[i]
