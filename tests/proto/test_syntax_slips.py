"""Each slip in a file's syntax gets its line, that line's text, and the likely fix."""

import traceback
from pathlib import Path

import pytest

from caffe_compat import CaffeError
from caffe_compat.proto.definitions import read_definition, read_net
from caffe_compat.proto.text.files import MAX_BYTES, MAX_FAULTS

from ..nets import refusal

FILES = {
    "net.prototxt": """name: "n"
layer {
  name: "conv"
  type: "Convolution"
  bottom: "data"
  param { lr_mult: 1 }
  convolution_param {
    num_output: 8
    weight_filler {
      type: "xavier"
    }
  }
  top: "conv"
}
layer {
  name: "pool"
  pooling_param {
    pool: MAX
    global_pooling: true
  }
}
""",
    "solver.prototxt": """net: "net.prototxt"
base_lr: 0.01
max_iter: 1000
stepvalue: 100
solver_mode: CPU
""",
    "net.json": """{
  "name": "n",
  "layer": [
    {
      "name": "pool",
      "bottom": ["data"],
      "pooling_param": {
        "pool": "MAX",
        "stride": 2
      }
    }
  ]
}
""",
    "net.yaml": """name: n
layer:
- name: pool
  type: Pooling
  bottom: [data]
  pooling_param:
    pool: MAX
    stride: 2
""",
}
SLIPS = {
    "net.prototxt": [
        ("bottom", "botom", 5, 'did you mean "bottom"?'),
        ("MAX", "max", 18, 'did you mean "MAX"?'),
        ("MAX", "MEAN", 18, "it takes MAX, AVE, STOCHASTIC"),
        ("MAX", '"MAX"', 18, "write pool: MAX"),
        ('top: "conv"', "kernel_size: 3", 13, "it belongs in convolution_param { }"),
        ("num_output: 8", "std: 1", 8, "it belongs in weight_filler { }"),
        ("num_output: 8", 'top: "a"', 8, "it belongs in the layer, outside this block"),
        ("param { lr_mult: 1 }", "blobs_lr: 1", 6, "the old form of param { lr_mult: ... }"),
        ("pooling_param", "my_own_param", 17, "register it first (--layers FILE)"),
        ("layer {", "layers {", 4, "write `layer` in place of `layers`"),
        ('"conv"\n}', '"conv"', 2, 'layer is never closed: a "}" is missing before line 14'),
        ("    }\n  }\n", "    }\n", 7, "convolution_param is never closed"),
        ("    }\n  }\n", "  }\n", 9, "weight_filler is never closed"),
        ("lr_mult: 1 }", "lr_mult: 1", 6, "param is never closed"),
        ("true\n  }", "true", 17, "pooling_param is never closed"),
        ("true\n  }\n}\n", "true", 17, "or the file was cut short"),
        (
            "lr_mult: 1 }",
            "lr_mult: 1 } }",
            6,
            "closes layer of line 2, so the one on line 14 is extra",
        ),
        ('"conv"\n}', '"conv"\n}\n}', 15, "closes nothing; remove it"),
        ("convolution_param {", "convolution_param", 7, '"{" is missing after convolution_param'),
        ("param { lr", "param lr", 6, '"{" is missing after param'),
        ('"data"', "data", 5, 'write bottom: "data"'),
        ('"Convolution"', "CONVOLUTION", 4, 'write type: "Convolution"'),
        ('"data"', '"data', 5, "a quote is missing"),
        ('"data"', 'data"', 5, "a quote is missing"),
        ('"data"', "\u201cdata\u201d", 5, "curly quotes"),
        ('"data"', '"a\\c"', 5, "a backslash in quotes starts an escape"),
        ("num_output: 8", "num_output 8", 8, '":" is missing after num_output'),
        ("num_output: 8", "num_output = 8", 8, 'write ":" in place of "="'),
        ("num_output: 8", "num_output\uff1a8", 8, "full-width punctuation"),
        ("num_output: 8", "num_output: 8 // was 4", 8, "a comment starts with #"),
        ("num_output: 8", "num_output: 8// was four", 8, "a comment starts with #"),
        ("num_output: 8", "num_output: 8\nnum_output: 4", 9, "already given on line 8"),
        ("num_output: 8", "num_output: 8.0", 8, "a whole number, not 8.0; write 8"),
        ("num_output: 8", "num_output: -8", 8, "from 0 to 4294967295"),
        ("num_output: 8", "num_output:", 8, "num_output needs a value"),
        ("pool: MAX", "pool:", 18, "pool needs a value"),
        ("num_output: 8", "kernel: 3", 8, 'did you mean "kernel_size"?'),
        ("num_output: 8", "pad: (1, 2)", 8, "square brackets"),
        ("num_output: 8", "num_output: ${WIDTH}", 8, "never filled in"),
        ("pooling_param", "pool_param", 17, 'did you mean "pooling_param"? If the layer is'),
        ("MAX", '"Max"', 18, 'did you mean "MAX"?'),
        ('"data"', '"data", "label"', 5, 'several values as ["a", "b"]'),
        ("  param {", "<<<<<<< HEAD\n  param {", 6, "a merge left a conflict"),
        ("true", "yes", 19, "true or false"),
    ],
    "solver.prototxt": [
        ("base_lr", "base_rl", 2, 'did you mean "base_lr"?'),
        ("base_lr", "learning_rate", 2, 'did you mean "base_lr"?'),
        ("0.01", "1e\u22122", 2, "a typographic dash"),
        ("stepvalue: 100", 'snapshot_prefix: "out\\" # here', 4, "a backslash in quotes"),
        ("0.01", "0,01", 2, "write a number as 10000 or 0.5"),
        ("0.01", "10^-2", 2, "takes a number, such as 0.01 or 1e-4"),
        ("1000", "1e3", 3, "write 1000"),
        ("stepvalue: 100", "stepvalue: 100, 200", 4, "as [1, 2]"),
        ("stepvalue: 100", "stepvalue: [100, 200", 4, 'lacks a "," or its "]"'),
        ("stepvalue: 100", "batch_size: 100", 4, "it belongs in the net"),
    ],
    "net.json": [
        ("bottom", "botom", 6, 'did you mean "bottom"?'),
        ("MAX", "Max", 8, 'did you mean "MAX"?'),
        ('"MAX",', '"MAX"', 8, 'a "," or a closing bracket is missing'),
        (": 2", ": 2,", 9, 'no "," after the last item'),
        (": 2", ": 2 // two", 9, "JSON has no comments"),
        (": 2", ": 2.5", 9, "a whole number"),
        (": 2", ': 2,\n"stride": 3', 10, "already given on line 9"),
        ('"MAX"', "'MAX'", 8, "straight double quotes"),
        ('"data"', '"a\\mnist"', 6, "write / or \\\\ in its place"),
        ('"data"', '"\\ud800"', 6, "not UTF-8"),
        ("  ]\n}\n", "", 11, "cut short"),
        ("  ]\n}\n", "  ]\n}\n}\n", 13, "the file goes on"),
        ('"MAX"', '"MAX', 8, "a closing quote is missing"),
        ('"pool":', '"pool"', 8, 'a ":"'),
        ('"data"', '"a\\users"', 6, "a backslash in quotes"),
    ],
    "net.yaml": [
        ("bottom", "botom", 5, 'did you mean "bottom"?'),
        ("    stride", "  stride", 8, "it belongs in pooling_param { }"),
        ("    stride", "\tstride", 8, "replace the tabs"),
        ("    stride", "     stride", 8, "check the indentation"),
        ("stride: 2", "stride:2", 8, "with the space"),
        ("pool: MAX", "pool:MAX", 7, "with the space"),
        ("type: Pooling", "type = Pooling", 4, 'expected ": "'),
        ("stride: 2", "stride: 010", 8, "leading zero"),
        ("pool: MAX", "pool: [MAX, AVE]", 7, "takes one value"),
        ("stride: 2", "stride:", 8, "has no value"),
        ("[data]", "a\n  bottom: b", 6, "as one list"),
        ("[data]", "[data", 5, "never closed"),
        ("[data]", '"data', 5, "a closing quote is missing"),
        ("[data]", "\u201cdata\u201d", 5, "curly quotes"),
        ("[data]", '"a\\mnist"', 5, "a backslash in quotes"),
        ("[data]", '"a\\users"', 5, "a backslash in quotes"),
        ("[data]", "*data", 5, "no finished anchor &data"),
        ("[data]", "!!python/name:os.system", 5, "has no meaning here"),
        ("bottom: [data]", "exclude:", 5, "takes a block of fields"),
        ("layer:", "layers:", 4, "write `layer` in place of `layers`"),
        ("layer:", "---\nlayer:", 3, "one document"),
    ],
}


def error_in(name, text):
    Path(name).write_text(text, "utf-8")
    with pytest.raises(CaffeError) as caught:
        read_definition(name)
    return caught.value


def faults(name, text):
    return str(error_in(name, text))


@pytest.mark.parametrize(
    ("name", "old", "new", "line", "hint"),
    [(name, *slip) for name in SLIPS for slip in SLIPS[name]],
)
def test_slip(name, old, new, line, hint):
    text = FILES[name].replace(old, new, 1)
    cause, quoted = error_in(name, text).shown().split("\n")[:2]
    assert cause.startswith(f"{name}:{line}: ")
    assert hint in cause
    assert quoted == f"{line:6} | " + text.split("\n")[line - 1].strip()


def test_a_missing_brace_is_found_without_indentation():
    text = FILES["net.prototxt"].replace("  ", "").replace('"conv"\n}', '"conv"')
    assert faults("f", text).startswith("f:2: layer is never closed")


def test_a_net_and_a_solver_in_each_others_place():
    for name, text in FILES.items():
        Path(name).write_text(text)
    assert refusal("train -solver net.yaml").startswith('net.yaml:1: "name" is a net\'s field')
    cause, quoted = refusal("time -model solver.prototxt").split("\n")
    assert cause.startswith('solver.prototxt:1: "net" is a solver\'s field')
    assert quoted == '     1 | net: "net.prototxt"'


def test_a_net_that_is_not_where_its_solver_says():
    Path("root/models").mkdir(parents=True)
    Path("root/models/net.prototxt").write_text(FILES["net.prototxt"])
    for path, hint in (
        ("models/net.prototxt", f"it is there if you run from {Path('root').resolve()}\n"),
        ("examples/mine/net.prototxt", 'did you mean "net.prototxt"?'),
        ("Net.protxt", 'did you mean "net.prototxt"?'),
    ):
        Path("root/models/solver").write_text(f'net: "{path}"')
        assert hint in refusal("summary root/models/solver")


def test_independent_faults_come_at_once():
    text = FILES["net.prototxt"].replace("bottom", "botom").replace("8", "x").replace("MAX", "MIX")
    shown = error_in("f", text).shown().split("\n")
    assert [line.split()[0] for line in shown] == ["f:5:", "5", "f:8:", "8", "f:18:", "18"]
    many = faults("f", "layer { botom: 1 }\n" * 1000).split("\n")
    assert many[MAX_FAULTS:] == ["f: more faults follow these"]


def test_a_traceback_shows_the_line_too():
    Path("f").write_text(FILES["net.prototxt"].replace("bottom", "botom"))
    with pytest.raises(CaffeError) as caught:
        read_net("f")
    caught.value.add_note("mine")
    assert traceback.format_exception(caught.value)[-2:] == ['     5 | botom: "data"\n', "mine\n"]


def test_quoted_lines_are_cut_and_cannot_act_on_the_terminal():
    shown = error_in("f", 'botom: "\x1b[2J\u202e' + "a" * 10_000 + '"').shown()
    assert shown.replace("\n", "").isprintable()
    assert '1 | botom: "\\x1b[2J\\u202eaaa' in shown
    assert len(shown) < 300


def test_only_files_that_were_read_are_quoted():
    Path("private").write_text("secret")
    assert CaffeError("layer\nprivate:1: cause").shown() == "layer\nprivate:1: cause"


@pytest.mark.parametrize(
    ("name", "text"),
    [("f", "layer {\n" * 10**5), ("f.json", "[" * 10**5), ("f.yaml", "[" * 10**5), ("f.yaml", "- " * 10**5)],
    ids=["prototxt", "json", "flow", "block"],
)  # fmt: skip
def test_the_limit_on_nesting(name, text):
    assert "nested more than 32 deep" in faults(name, text)


def test_the_limit_on_size():
    assert "32 MB of text at most" in faults("f", " " * (MAX_BYTES + 1))
    Path("f").unlink()


def test_the_limit_on_aliases():
    lines = ["x-0: &0 {a: 1}", *(f"x-{i + 1}: &{i + 1} {{a: [*{i}, *{i}]}}" for i in range(50))]
    assert "aliases add more than 1,000,000 values" in faults("f.yaml", "\n".join(lines))
    long = f"name: &a {'a' * 10**6}\ninput: [{'*a, ' * 10**4}]"
    assert "aliases add more" in faults("f.yaml", long)
    assert "no finished anchor" in faults("f.yaml", "layer: &a [*a]")
