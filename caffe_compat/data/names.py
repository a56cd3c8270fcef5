"""The standard data sets' names, apart from their code, which is too heavy for `--help`."""

DATA_SET_NAMES = ("cifar10", "cifar10-held-out", "cifar100", "mnist", "fashion-mnist", "digits")
