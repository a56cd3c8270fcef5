"""Comments stay by their fields through every rewriting of a net or a solver."""

import random
import re
from itertools import pairwise
from pathlib import Path
from textwrap import dedent

import pytest
import yaml
from google.protobuf import text_format

from caffe_compat.convert import convert
from caffe_compat.proto.comments import write_definition
from caffe_compat.proto.definitions import read_definition
from caffe_compat.proto.schema import NetParameter, SolverParameter
from caffe_compat.proto.text.files import read_net_or_solver, write_text
from caffe_compat.proto.text.syntax import form_of
from caffe_compat.proto.text.syntax.comments import Comments

from ..convert.test_models import trained
from ..nets import SHARED, needs_corpus
from .speller import Speller
from .test_formats import STRINGS, random_message


def rewritten(text, *forms, **options):
    """After conversion to each form in turn, from the first."""
    paths = [Path(f"{i}.{form}") for i, form in enumerate(forms or ["prototxt"] * 2)]
    paths[0].write_text(dedent(text).lstrip("\n"), "utf-8", "surrogateescape")
    for source, target in pairwise(paths):
        convert(source, target, **options)
    return paths[-1].read_text("utf-8", "surrogateescape")


def assert_round_trip(source, written):
    """`written` is the source as a prototxt. By way of YAML it must come out the same."""
    write_definition(Path("a.yaml"), read_definition(source, as_written=True), [])
    write_definition(Path("b.prototxt"), read_definition("a.yaml", as_written=True), [])
    assert Path("b.prototxt").read_text("utf-8") == written


NET = """\
# A header
# of two lines

# what it is called
name: "a # b"  # "quoted"
layer {
  name: "data"
  type: "Input"
  top: "data"
  input_param {
    shape {  # NCHW
      dim: 1  # one at a time
      # colours
      dim: 3
    }
  }
}

#---- the body ----

# its only layer
layer {  # beside the brace
  # name: "old"
  name: "relu"
  type: "ReLU"
  bottom: "data"  # 中文\u3000注释
  top: "data"
  relu_param {
    #negative_slope: 0.1
  }
  # last words
}
#layer {
#  name: "unused"
#}
"""


@pytest.mark.parametrize("form", ["prototxt", "yaml"])
def test_a_net_comes_back_as_it_was(form):
    assert rewritten(NET, "prototxt", form, "prototxt") == NET


def test_a_solver_keeps_its_order_since_a_comment_may_speak_of_several_fields():
    solver = """\
        # how long
        max_iter: 10
        stepvalue: 3  # first drop
        stepvalue: 6

        # the rule, and its constants
        solver_type: ADAM  # not SGD
        momentum: 0.9
        base_lr: 0.1
        net_param {
          # inline
          name: "n"
        }
    """
    expected = dedent(solver).replace("solver_type: ADAM", 'type: "Adam"')
    assert rewritten(solver, "prototxt", "yaml", "prototxt") == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('layer { name: "a" type: "b" } # c', 'layer {  # c\n  name: "a"'),
        ('layer { name: "a" type: "b" # c\n}', 'type: "b"  # c\n'),
        ('layer { name: "a"\n} # c', '"a"\n  # c\n}'),
        ('layer # c\n{ name: "a" }', "layer {  # c\n"),
        ('layer { top: ["a", # c\n"b"] }', 'top: "a"  # c\n'),
        ('name: "a" # c \t\r\n# d\r\n', 'name: "a"  # c\n# d\n'),
        ("\n\n# c\n\n\n# d\n\n", "# c\n\n# d\n"),
        (
            'input: "a" # c\ninput_shape { dim: 1 } # d',
            'top: "a"  # c\n  input_param {\n    shape {  # d',
        ),
        ("layers { blobs_lr: 1\nblobs_lr: 2 # c\n}", "lr_mult: 2  # c\n"),
        ('layers { param: "w" # c\n}', 'name: "w"  # c\n'),
        ("layers { data_param {\nscale: 2 # c\n} }", "transform_param {\n    scale: 2  # c\n"),
        ('layers { layer { type: "conv"\nkernelsize: 3 # c\n} }', "kernel_size: 3  # c\n"),
        (
            'layers { layer { type: "padding" pad: 1 } bottom: "a" top: "b" } # c\n'
            'layers { layer { type: "conv" } bottom: "b" }',
            "  # Merged into this layer:\n  # layers {  # c\n",
        ),
    ],
)
def test_where_a_comment_goes(text, expected):
    assert expected in rewritten(text)


def test_yaml_as_people_write_it():
    text = """
        ---
        x-filler: &filler {type: xavier}  # shared
        name: "a # b"  # c
        layer:  # all of them
          # first
          - {name: 'd#', type: ReLU}  # flow
          - name: e#f
            type: >-
              ReLU
              # no comment
            inner_product_param:
              weight_filler: *filler  # alias
              # in the options
            # in the layer
          # footer
    """
    assert rewritten(text, "yaml", "prototxt") == dedent("""\
        # shared
        name: "a # b"  # c
        # all of them
        # first
        layer {  # flow
          name: "d#"
          type: "ReLU"
        }
        layer {
          name: "e#f"
          type: "ReLU # no comment"
          inner_product_param {
            weight_filler {  # alias
              type: "xavier"
            }
            # in the options
          }
          # in the layer
        }
        # footer
    """)


def test_another_encoding_is_kept_in_a_prototxt_and_spelt_out_in_yaml():
    text = 'name: "a"  # ' + "卷积".encode("gbk").decode(errors="surrogateescape") + "\n"
    assert rewritten(text) == text
    assert rewritten(text, "prototxt", "yaml") == "name: a  # \\xbe\\xed\\xbb\\xfd\n"


def test_json_says_that_it_drops_them():
    Path("a.prototxt").write_text(NET, "utf-8")
    assert "JSON has no comments" in convert("a.prototxt", "a.json").notes[0]
    assert not convert("a.json", "b.json").notes


@pytest.mark.parametrize("form", ["prototxt", "yaml"])
@pytest.mark.parametrize(
    "mark", [*"\n\r\0\x0b\x0c\x1b\x85\u2028\u2029\ufeff\ud800\udcff"], ids=ascii
)
def test_nothing_breaks_out_of_a_comment(form, mark):
    text, net = f"a{mark}force_backward: true", NetParameter(name="n", layer=[{"name": "l"}])
    comments = Comments(above=[text], last=[text])
    comments.at("layer").beside = comments.at("name").beside = text
    write_text(f"a.{form}", net, comments)
    assert read_net_or_solver(f"a.{form}")[0] == net
    assert Path(f"a.{form}").read_bytes().count(b"force_backward") == 4


@pytest.mark.parametrize("seed", range(40))
def test_random_comments_in_random_files(seed):
    rng = random.Random(seed)
    message = random_message(rng.choice([NetParameter, SolverParameter])(), rng)
    for old in {"layers", "input", "input_dim", "input_shape", "solver_type"} & set(dir(message)):
        message.ClearField(old)
    words, said = [x for x in STRINGS if x.isprintable()], []

    def comment(_):
        said.append(f"#<{len(said)}>{rng.choice(words)}".rstrip())
        return rng.choice(["", "\n", "\n\n  "]) + said[-1] + rng.choice(["\n", "\n\n"])

    spelt = re.sub(
        '(#}")?\n', lambda gap: gap[0] if rng.random() < 0.8 else "\0", spell(message, seed)
    )
    written = rewritten(re.sub("\0", comment, spelt))
    assert sorted(re.findall("#<[0-9]+>.*", written)) == sorted(said)
    expected = read_definition("0.prototxt", as_written=True).param
    assert (
        read_net_or_solver("1.prototxt")[0].SerializePartialToString()
        == expected.SerializePartialToString()
    )
    text_format.Parse(written, type(message)())
    assert_round_trip("0.prototxt", written)
    write_text("bare.yaml", expected)
    bare, commented = (Path(f"{x}.yaml").read_text("utf-8") for x in ("bare", "a"))
    assert yaml.load(commented, yaml.CBaseLoader) == yaml.load(bare, yaml.CBaseLoader)


def spell(message, seed):
    return Speller(seed).message(message).replace("#\n", "\n")


@needs_corpus
@pytest.mark.parametrize("folder", ["BVLC-caffe", "rbgirshick-py-faster-rcnn"])
def test_public_files(folder):
    for source in sorted((SHARED / "corpus" / folder).rglob("*.prototxt")):
        if said := re.findall(r"(?m)^[^\"\n]*?(#.*?)\s*$", source.read_text("utf-8")):
            convert(source, "a.prototxt")
            written = Path("a.prototxt").read_text("utf-8")
            assert all(written.count(text) >= said.count(text) for text in said)
            assert_round_trip(source, written)


TRAINING = """
    # header
    layer { name: "data" type: "Data" top: "data" top: "label"  # the labels
      data_param {
        source: "absent"
        batch_size: 64  # fits in 4 GB
      }
    }
    # the only convolution
    layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
      convolution_param { num_output: 2 kernel_size: 3 }  # small
    }
    # helps a lot
    layer { name: "bn" type: "BatchNorm" bottom: "conv" top: "conv"
      batch_norm_param { eps: 0.01 }  # as in the paper
    }

    #== scores ==

    # top 1
    layer { name: "accuracy" type: "Accuracy" bottom: "conv" bottom: "label" top: "accuracy" }
    # the head
    layer { name: "loss" type: "SoftmaxWithLoss" bottom: "conv"  # logits
      bottom: "label" top: "loss" }
    # footer
"""


def test_deploying_keeps_those_of_the_layers_that_stay():
    text = rewritten(TRAINING, input_shapes={"": (1, 1, 4, 4)})
    assert text.startswith("# header\nlayer {")
    assert '  # top: "label"  # the labels\n  # data_param {\n  #   batch_size: 64  # fits' in text
    assert '# the only convolution\nlayer {\n  name: "conv"' in text
    assert '}\n\n#== scores ==\n\n# the head\nlayer {\n  name: "prob"' in text
    assert 'bottom: "conv"  # logits' in text
    assert "top 1" not in text
    assert text.endswith("}\n# footer\n")


def test_folding_moves_them_into_the_layer_that_takes_over():
    trained(rewritten(TRAINING, input_shapes={"": (1, 1, 4, 4)}))
    convert("net.prototxt", "folded.yaml", "w.caffemodel", fold_batchnorm=True)
    conv = form_of("folded.yaml").comments(Path("folded.yaml").read_text()).of("layer", 1)
    assert conv.above == ["# the only convolution"]
    assert conv.last == [
        "# Merged into this layer:",
        "# helps a lot",
        '# layer { name: "bn"',
        "#   batch_norm_param {  # as in the paper",
        "#   }",
        "# }",
    ]
