#!/usr/bin/env python3
"""Trace the public nets with torch.fx and compile them whole, and compare each with itself.

Nets whose shapes depend on values, such as detectors, are only traced.
"""

import argparse
import copy
import json
import logging
import os
import sys
import tempfile
from pathlib import Path

import torch
from check_exports import CORPUS, deployed, is_recurrent

from caffe_compat import TEST
from caffe_compat.convert.samples import DRAWS, sample, scramble
from caffe_compat.glog import log
from caffe_compat.graph.module import CaffeNet
from caffe_compat.load import load_net


@torch.no_grad()
def check(param, backend):
    """Returns what was checked, or raises."""
    for layer in param.layer:
        for shape in () if is_recurrent(param) else layer.input_param.shape:
            shape.dim[0] = 1
    Path("net.prototxt").write_text(str(param))
    net = load_net("net.prototxt", [], TEST)
    scramble(net)
    module, inputs = CaffeNet(net), list(map(torch.tensor, sample(net, None, DRAWS[0]).values()))
    # Each has a copy of its own, since a recurrent layer's state carries over.
    forms = {"traced": torch.fx.symbolic_trace(copy.deepcopy(module))}
    if not any(layer.shapes_vary for layer in net.sequence):
        torch.compiler.reset()
        forms["compiled"] = torch.compile(copy.deepcopy(module), fullgraph=True, backend=backend)
    expected = module(*inputs)
    for form in forms.values():
        torch.testing.assert_close(form(*inputs), expected, rtol=1e-4, atol=1e-5, equal_nan=True)
    return " and ".join(forms)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--backend", default="eager", help="of torch.compile")
    args = parser.parse_args()
    log.setLevel(logging.ERROR)
    passed = []
    for name, entry in json.loads((CORPUS / "expected.json").read_text("utf-8"))["files"].items():
        runs = (entry.get(key) or {} for key in ("test_net", "embedded_net"))
        want = next((run for run in runs if run.get("forward") == "ok"), None)
        if want and any(part in name for part in args.names):
            try:
                verdict, ok = check(deployed(name, entry, want), args.backend), True
            except Exception as error:  # torch's tools raise all kinds
                verdict, ok = repr(error)[:300], False
            passed.append(ok)
            print("ok    " if ok else "FAILED", name, verdict, flush=True)
    print(f"{sum(passed)} passed, {passed.count(False)} failed")
    sys.exit(0 if passed and all(passed) else 1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main()
