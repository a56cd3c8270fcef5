#!/usr/bin/env python
"""Give seeded mutations of text and binary files to the commands, under caps on memory and time.

    tools/mutate.py [--count 5000] [--first 0] [--corpus FOLDER] [--keep FOLDER]

Each must end in a result or a message. Status 1 if any ends in a traceback, a hang or a crash.
Mutation N is the same in every run on the same files, so `--first N --count 1` repeats it.
"""

import argparse
import io
import json
import multiprocessing
import os
import random
import re
import resource
import signal
import sys
import tempfile
import traceback
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path

from caffe_compat import CaffeError, cli
from caffe_compat.proto.text.files import read_net_or_solver, write_text

REPOSITORY = Path(__file__).resolve().parent.parent
MEMORY = 4 << 30
CPU_SECONDS, WALL_SECONDS = 30, 300

NUMBERS = "0 -1 1 2 3 7 0.5 1e39 nan inf 65536 1000000 2147483647 4294967295 99999999999".split()  # noqa: SIM905
MARKS = [*(bytes([mark]) for mark in b"{}[]<>:,\"'\\#&*!-\n\t\0\xff"), b'""', "\u201c".encode()]
TINY_NET = """
layer { name: "data" type: "DummyData" top: "x" top: "label"
        dummy_data_param { shape { dim: [2, 1, 4, 4] } shape { dim: 2 } } }
layer { name: "conv" type: "Convolution" bottom: "x" top: "y"
        convolution_param { num_output: 2 kernel_size: 3 weight_filler { type: "xavier" } } }
layer { name: "norm" type: "BatchNorm" bottom: "y" top: "y" }
layer { name: "fc" type: "InnerProduct" bottom: "y" top: "z" inner_product_param { num_output: 2 } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "z" bottom: "label" top: "loss" }
"""
TINY_SOLVER = """
net: "tiny.prototxt" snapshot_prefix: "tiny" type: "Adam" base_lr: 0.1 lr_policy: "fixed"
max_iter: 2 random_seed: 1
"""
# In a command, IN stands for the mutated file.
TEXT_COMMANDS = [
    *(["check", "IN"] for _ in range(4)),
    ["summary", "IN"],
    ["draw", "IN", "out.svg"],
    ["convert", "IN", "out.yaml"],
    ["convert", "IN", "out.prototxt", "--deploy"],
]


def mutate_text(content, rng):
    """Half of these keep the syntax whole, and so reach what lies behind the parser."""
    if rng.random() < 0.5:
        pattern = rng.choice([rb"(?<=[ \[])-?\d[\d.e-]*", rb'"[^"\n]*"(?!:)', rb"\w+_param"])
        if words := list(re.finditer(pattern, content)):
            word, other = rng.choice(words), rng.choice(words)[0]
            new = rng.choice(NUMBERS).encode() if word[0][:1] in b"-0123456789" else other
            return content[: word.start()] + new + content[word.end() :]
    if rng.random() < 0.5:
        lines = content.split(b"\n")
        start, length = rng.randrange(len(lines)), rng.choice([1, 1, 1, 3, 12])
        lines[start : start + length] = rng.choice([[], lines[start : start + length] * 2])
        return b"\n".join(lines)
    at = rng.randrange(len(content) + 1)
    rest = rng.choice([content[at:], content[at + 1 :], b""])
    return content[:at] + rng.choice([b"", rng.choice(MARKS), rng.choice(MARKS) * 100]) + rest


def mutate_binary(content, rng):
    """Most of a file is values, which may be anything. Its structure lies around the names."""
    names = [name.start() for name in re.finditer(rb"[a-z_]{4}", content)] or [0]
    near = rng.choice([0, rng.choice(names), rng.choice(names), rng.randrange(len(content) + 1)])
    at = max(0, near + rng.randrange(-8, 48))
    new = rng.choice([rng.randbytes(1), rng.randbytes(4), b"\0", b"\xff\xff\xff\xff\x07"])
    rest = rng.choice([*[content[at + len(new) :]] * 5, content[at:], content[at + 9 :], b""])
    return content[:at] + new + rest


def command(words):
    """Its status, and what it said on stderr."""
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as stderr:
        return cli.main(words), stderr.getvalue()


def weights_commands(net, runs):
    commands = [["check", str(net), "-weights", "IN"], ["convert", "IN", "out.npz"]]
    commands.append(["convert", "IN", "out.prototxt"])
    return commands + [["test", "-model", str(net), "-weights", "IN", "-iterations", "1"]] * runs


def made_binaries():
    """A file of each binary format, with the commands that read it."""
    import numpy as np

    Path("tiny.prototxt").write_text(TINY_NET)
    Path("solver.prototxt").write_text(TINY_SOLVER)
    np.save("mean.npy", np.ones((3, 4, 4), np.float32))
    train, others = "train -solver solver.prototxt", ["w.npz", "w.safetensors", "w.pt"]
    for line in (
        train,
        f"{train} --set snapshot_format=HDF5",
        "convert mean.npy mean.binaryproto",
        *(f"convert tiny_iter_2.caffemodel {name}" for name in others),
    ):
        status, said = command(line.split())
        assert status == 0, said
    resume = [f"{train} -snapshot IN --set max_iter=3".split()]
    weights = ["tiny_iter_2.caffemodel", "tiny_iter_2.caffemodel.h5", *others]
    return [
        *((Path(name), weights_commands("tiny.prototxt", runs=True)) for name in weights),
        *((Path(f"tiny_iter_2.solverstate{h5}"), resume) for h5 in ("", ".h5")),
        (Path("mean.npy"), [["convert", "IN", "out.binaryproto"]]),
        (Path("mean.binaryproto"), [["convert", "IN", "out.npy"]]),
    ]


def public_binaries(corpus):
    for name, facts in json.loads((corpus / "expected.json").read_bytes())["files"].items():
        if facts["kind"] == "caffemodel":
            net = corpus / facts["net"]
            yield corpus / name, weights_commands(net, runs='"Data"' not in net.read_text())
        elif facts["kind"] == "binaryproto":
            yield corpus / name, [["convert", "IN", "out.npy"]]
        elif facts["kind"] == "solverstate":
            yield corpus / name, [["train", "-solver", "solver.prototxt", "-snapshot", "IN"]]


def make_case(number, texts, binaries):
    """Write the mutated file. Returns it, its source, and the command that is to read it."""
    rng = random.Random(number)
    if rng.random() < 0.3:
        (source, commands), mutate = rng.choice(binaries), mutate_binary
        path, content = Path("in" + "".join(source.suffixes)), source.read_bytes()
    else:
        # A long net costs more, and repeats itself.
        (source,) = rng.choices(texts, [max(text.stat().st_size, 5000) ** -1 for text in texts])
        commands, mutate, content = TEXT_COMMANDS, mutate_text, source.read_bytes()
        path = Path("in" + rng.choice([".prototxt", ".prototxt", ".json", ".yaml"]))
        if path.suffix != ".prototxt":
            with suppress(CaffeError):  # a fork's net
                write_text(path, read_net_or_solver(source)[0])
                content = path.read_bytes()
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        content = mutate(content, rng)
    path.write_bytes(content)
    return path, source, [str(path) if word == "IN" else word for word in rng.choice(commands)]


def outcome_of(words):
    try:
        status, said = command(words)
    except Exception:
        return "traceback", traceback.format_exc(-3)
    if "error: out of memory" in said:
        return "out of memory", said
    return "message" if status else "result", ""


def work(numbers, corpus, pipe):
    """Announces each case before it runs, so that the parent knows which one killed it."""
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    texts = sorted(
        [*REPOSITORY.glob("prototxt/*/*.prototxt"), *REPOSITORY.glob("solvers/*/*.prototxt")]
    )
    binaries = made_binaries()
    if corpus:
        texts += sorted(corpus.glob("*/*.prototxt"))
        binaries += public_binaries(corpus)
    for number in numbers:
        path, source, words = make_case(number, texts, binaries)
        pipe.send((path, f"{' '.join(words)}, from {source.name}"))
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        signal.alarm(WALL_SECONDS)
        pipe.send(outcome_of(words))
        pipe.recv()  # the parent is done with the file


def outcomes(numbers, corpus):
    """One worker runs them all, unless it dies. Then another goes on from the next."""
    while numbers:
        pipe, theirs = multiprocessing.Pipe()
        worker = multiprocessing.get_context("fork").Process(
            target=work, args=(numbers, corpus, theirs), daemon=True
        )
        worker.start()
        theirs.close()
        while numbers:
            number, numbers, case = numbers[0], numbers[1:], pipe.recv()
            try:
                yield number, *case, *pipe.recv()
            except EOFError:
                worker.join()
                late = -worker.exitcode in (signal.SIGPROF, signal.SIGALRM)
                yield number, *case, "hang" if late else "crash", f"status {worker.exitcode}"
                break
            pipe.send(None)
        worker.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--corpus", type=absolute, help="public files, besides the shipped ones")
    parser.add_argument("--keep", type=absolute, help="a folder for the files that fail")
    args, tally = parser.parse_args(), Counter()
    os.environ |= {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("prototxt").symlink_to(REPOSITORY / "prototxt")  # for the shipped solvers
        numbers = range(args.first, args.first + args.count)
        for number, path, case, outcome, detail in outcomes(numbers, args.corpus):
            tally[outcome] += 1
            if detail:
                print(f"{number}: {outcome}: {case}\n{detail}", flush=True)
            if detail and args.keep:
                args.keep.mkdir(parents=True, exist_ok=True)
                (args.keep / f"{number}_{path}").write_bytes(path.read_bytes())
    print(", ".join(f"{outcome}: {count}" for outcome, count in sorted(tally.items())))
    return int(bool(tally.keys() - {"result", "message"}))


def absolute(path):
    return Path(path).resolve()


if __name__ == "__main__":
    sys.exit(main())
