"""store random pairs of MNIST's images as a LevelDB, labelled 1 where their digits are the same"""

from argparse import Namespace

from ..glog import log
from .convert_mnist_data import add_files as add_arguments  # noqa: F401


def run(args: Namespace) -> None:
    from ..data.convert import numbered_records
    from ..data.database import write_database
    from ..data.published import read_idx_pair
    from ..rng.stream import RandomStream

    images, labels = read_idx_pair(args.images, args.labels)
    pairs = RandomStream().words(2 * len(images)).reshape(-1, 2) % len(images)
    alike = (labels[pairs[:, 0]] == labels[pairs[:, 1]]).astype(int)
    write_database(args.database, numbered_records(images[pairs, 0], alike, 8), "LEVELDB")
    log.info(f"Processed {len(pairs)} pairs.")
