"""Send the corpus's nets to ONNX and back: the same outputs, and at most a tenth more layers?

    python tools/check_round_trip.py [NAME...] --scratch FOLDER [--bare]

Each net is deployed, with random weights if it has none, and comes back for the target "caffe" if
that has its layers, or else "forks". A NAME is any part of a path. Exports are kept in the scratch
folder, where nets that deploy alike share one.
"""

import argparse
import hashlib
import json
import logging
import re
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import onnx

from caffe_compat import TEST, CaffeError
from caffe_compat.convert import convert
from caffe_compat.convert.deploy import deploy
from caffe_compat.convert.model import Model
from caffe_compat.convert.onnx import write_onnx
from caffe_compat.convert.onnx.composites import bare
from caffe_compat.convert.recover import stored_model
from caffe_compat.convert.target import Target
from caffe_compat.convert.verify import blobs_of, trials, verify
from caffe_compat.glog import log
from caffe_compat.graph.exposed import return_silenced
from caffe_compat.load import load_net
from caffe_compat.proto.definitions import read_net
from caffe_compat.proto.weights.files import read_weights

CORPUS = Path(__file__).resolve().parents[2] / "shared/corpus"


def deployed(name):
    path = CORPUS / name
    is_trained = path.suffix == ".caffemodel"
    model = stored_model(read_weights(path)) if is_trained else Model(read_net(path), None)
    model = deploy(model, {}, [], may_guess=True)
    if not any(x.param.type == "LSTM" for x in model.definition.layers):
        for shape in (s for x in model.definition.layers for s in x.param.input_param.shape):
            shape.dim[0] = 1  # a larger batch only takes longer
    return model


def fingerprint(name, model):
    """The same for nets that differ only in how they would be trained."""
    layers = [re.sub(r"\w*filler {[^}]*}", "", str(bare(x.param))) for x in model.definition.layers]
    text = " ".join([*layers, name if model.weights else ""])
    return hashlib.sha256("".join(text.split()).encode()).hexdigest()[:16]


def exported(model, path):
    net = model.net(fills=False)
    return_silenced(net)
    if not path.exists():
        write_onnx(net, path)
    return net


def round_trip(model, net, path, is_bare):
    """The largest difference, and the types of the layers that came back."""
    is_caffes = not any(Target().obstacles(x.param) for x in model.definition.layers)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        if is_bare:
            stripped, path = onnx.load(path), Path(folder, "bare.onnx")
            stripped.ClearField("metadata_props")
            onnx.save(stripped, path)
        back = Path(folder, "back.prototxt")
        convert(path, back, runtime="caffe" if is_caffes else "forks")
        result = load_net(back, list(Path(folder).glob("*.caffemodel")), TEST)
        difference = verify(trials(net, [None]), partial(blobs_of, result), back)
        return difference, Counter(x.param.type for x in read_net(back).layers)


def judged(model, path, is_bare):
    try:
        net = exported(model, path)
    except CaffeError as refusal:
        return "no export", str(refusal)
    try:
        difference, after = round_trip(model, net, path, is_bare)
    except CaffeError as refusal:
        return "FAILED", str(refusal)
    before = Counter(x.param.type for x in model.definition.layers)
    outcome = "ok" if after.total() <= 1.1 * before.total() else "LONGER"
    added = "".join(f" +{count} {kind}" for kind, count in (after - before).items())
    return outcome, f"{difference:.1e}, {before.total()} layers to {after.total()}{added}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--scratch", type=Path, required=True)
    parser.add_argument("--bare", action="store_true", help="without the record of layers")
    args = parser.parse_args()
    log.setLevel(logging.ERROR)
    args.scratch.mkdir(parents=True, exist_ok=True)
    counts, verdicts = Counter(), {}
    files = json.loads((CORPUS / "expected.json").read_text("utf-8"))["files"]
    nets = [name for name, entry in files.items() if entry["kind"] in ("net", "caffemodel")]
    for name in dict.fromkeys(name for part in args.names for name in nets if part in name):
        try:
            model = deployed(name)
        except CaffeError as refusal:
            outcome, text = "no export", str(refusal)
        else:
            if (key := fingerprint(name, model)) not in verdicts:
                verdicts[key] = judged(model, args.scratch / f"{key}.onnx", args.bare)
            outcome, text = verdicts[key]
        counts[outcome] += 1
        print(f"{outcome:9}", name, " | ".join(text.split("\n"))[:600], flush=True)
    print(*(f"{count} {outcome}" for outcome, count in counts.most_common()), sep=", ")
    sys.exit(0 if counts["ok"] and counts.keys() <= {"ok", "no export"} else 1)


if __name__ == "__main__":
    main()
