"""Files as people save them give the clean file's result, or a message that names the cause."""

import gzip
from pathlib import Path

import pytest

from caffe_compat import CaffeError
from caffe_compat.data.image_list import ImageList
from caffe_compat.files import read_lines
from caffe_compat.proto.definitions import read_definition, read_net, read_solver
from caffe_compat.proto.text.files import write_text

from ..nets import SMALL_NET, run, write_solver

FORMS = ["prototxt", "json", "yaml"]
SAVED = {
    "bom": (FORMS, lambda text: text.encode("utf-8-sig")),
    "crlf": (FORMS, lambda text: text.replace("\n", "\r\n").encode()),
    "cr": (FORMS, lambda text: text.replace("\n", "\r").encode()),
    "trailing spaces": (FORMS, lambda text: text.replace("\n", " \t\n").rstrip().encode()),
    "tabs after colons": (FORMS, lambda text: text.replace(": ", ":\t").encode()),
    "no-break spaces": (["prototxt", "yaml"], lambda text: text.replace("  ", "\xa0 ").replace(": ", ":\xa0").encode()),
    "joined and pasted": (["prototxt"], lambda text: text.replace("layer {", "\ufefflayer\u200b {").encode()),
    "indented with tabs": (["prototxt", "json"], lambda text: text.replace("  ", "\t").encode()),
    "gbk": (["prototxt"], lambda text: text.replace("\n", " # 网络 結構\n").encode("gbk")),
    "gbk that is UTF-8 too": (["prototxt"], lambda text: text.replace("\n", " # 聙聟a\n").encode("gbk")),
    "utf-8": (["prototxt", "yaml"], lambda text: text.replace("put: 4", "put: 4#2 café 网络").encode()),
    "latin-1": (["prototxt"], lambda text: text.replace("put: 4", "put: 4#2 café").encode("latin-1")),
}  # fmt: skip


def test_a_comment_in_yaml_may_be_indented_with_a_tab():
    Path("f.yaml").write_text("layer:\n\t# first\n- name: a")
    assert read_net("f.yaml").layers[0].param.name == "a"


@pytest.mark.parametrize("way", ["gbk", "gbk that is UTF-8 too", "latin-1"])
def test_yaml_in_another_encoding_is_refused(way):
    assert "save the file as UTF-8" in cause("f.yaml", SAVED[way][1](clean("yaml")))


def clean(form):
    Path("small").write_text(SMALL_NET)
    write_text(f"clean.{form}", read_net("small").param)
    return Path(f"clean.{form}").read_text()


def cause(name, content):
    Path(name).write_bytes(content)
    with pytest.raises(CaffeError) as caught:
        read_definition(name)
    return caught.value.shown()


@pytest.mark.parametrize(("way", "form"), [(way, form) for way in SAVED for form in SAVED[way][0]])
def test_the_result_and_the_lines_are_the_clean_files(way, form):
    text, save, name = clean(form), SAVED[way][1], f"saved.{form.upper()}"
    Path(name).write_bytes(save(text))
    assert read_net(name).param == read_net(f"clean.{form}").param
    line = text[: text.index("bias_term")].count("\n") + 1
    said, quoted = cause(name, save(text.replace("bias_term", "bias_trem", 1))).split("\n")
    assert said.startswith(f"{name}:{line}: ")
    assert "bias_trem" in quoted


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "the file is empty"),
        ("name: n".encode("utf-16"), "UTF-16"),
        ("name: n".encode("utf-16-be"), "UTF-16"),
        (b"\n\n<!DOCTYPE html>\n<html>", "a web page"),
        (b"{\\rtf1\\ansi", "rich text"),
        (b"```yaml\nname: n\n```", "Markdown"),
        (b"404: Not Found", "a server's refusal"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\n", "Git LFS"),
        (gzip.compress(b"name: n", mtime=0), "binary"),
    ],
)
def test_something_else_in_place_of_the_file(form, content, said):
    assert said in cause(f"f.{form}", content)


@pytest.mark.parametrize("form", ["prototxt", "json"])
def test_a_download_cut_anywhere_inside_a_layer_says_so(form):
    text = clean(form)
    start = text.index("kernel_size")
    for end in range(start, start + 120):
        assert "cut short" in cause(f"f.{form}", text[:end].encode())


@pytest.mark.parametrize(
    ("name", "text", "meant"),
    [
        ("f", r'snapshot_prefix: ".\\models\\run"', "./models/run"),
        ("f", r'snapshot_prefix: "data\train\new\a\b\f\r\v"', "data/train/new/a/b/f/r/v"),
        ("f", r'snapshot_prefix: "examples\mnist\test"', "examples/mnist/test"),
        ("f", r'snapshot_prefix: "C:\Users\usa"', "C:/Users/usa"),
        ("f", r'snapshot_prefix: "runs\2017"', "runs/2017"),
        ("f", r'snapshot_prefix: "runs\001"', "runs/001"),
        ("f", r'snapshot_prefix: "it\047s/run\101"', "it's/runA"),
        ("f", r'snapshot_prefix: "runs\"', "runs/"),
        ("f", r'snapshot_prefix: "caf\303\251\\a b"', "café/a b"),
        ("f.json", r'{"snapshot_prefix": "data\\a\train"}', "data/a/train"),
        ("f.yaml", r"snapshot_prefix: data\mnist\train", "data/mnist/train"),
        ("f.yaml", r'snapshot_prefix: "data\eval\New"', "data/eval/New"),
    ],
)
def test_backslashes_in_paths(name, text, meant):
    Path(name).write_text(text)
    assert read_solver(name).param.snapshot_prefix == meant
    write_text("converted.yaml", read_definition(name, as_written=True).param)
    assert read_solver("converted.yaml").param.snapshot_prefix == meant


def test_a_path_means_what_it_does_in_caffe_unless_only_the_windows_path_is_there():
    Path("f").write_text(r'net: "a\101" train_net: "b\tc" test_net: "d\\e" snapshot_prefix: "runs\10\x64"')  # fmt: skip

    def paths_beside(*names):
        for name in names:
            Path(name).mkdir(parents=True)
        param = read_solver("f").param
        assert param.snapshot_prefix == "runs/10/x64"
        return param.net, param.train_net, *param.test_net

    assert paths_beside() == ("aA", "b/tc", "d/e")
    for names in ("a/101", "b/tc", "d/e"), ("aA", "b\tc", "d\\e"):
        assert paths_beside(*names) == names


def test_only_paths_lose_their_backslashes_and_only_for_use():
    layer = r'layers { name: "a\\b" type: DATA data_param { source: "a\\b" mean_file: "c\d" } }'
    Path("f").write_text(layer)
    used, written = (
        read_net("f").param.layer[0],
        read_definition("f", as_written=True).param.layer[0],
    )
    assert (used.name, used.data_param.source, used.transform_param.mean_file) == (
        "a\\b",
        "a/b",
        "c/d",
    )
    assert written.data_param.source == "a\\b"


def test_training_from_a_windows_solver_in_an_accented_folder():
    write_solver()
    Path("mes réseaux").mkdir()
    Path("net.prototxt").rename("mes réseaux/net.prototxt")
    text = r'net: "mes réseaux\net.prototxt" snapshot_prefix: "mes réseaux\run" lr_policy: "fixed" max_iter: 1'
    Path("windows").write_text(text, "utf-8-sig")
    run("train -solver windows")
    assert Path("mes réseaux/run_iter_1.caffemodel").is_file()


def test_strings_in_another_encoding():
    Path("f").write_bytes('layer { top: "网" top: "络" }'.encode("gbk"))
    assert read_net("f").param.layer[0].top == [r"\xcd\xf8", r"\xc2\xe7"]
    for name, text in ("f", 'net: "é"'), ("f.json", '{"net": "é"}'), ("f.yaml", "net: é"):
        said = f"{name}:1: this {'line' if name == 'f.yaml' else 'string'} is not UTF-8"
        assert cause(name, text.encode("latin-1")).startswith(said)


def test_lists_count_lines_as_editors_do():
    Path("f").write_bytes(b"\xef\xbb\xbfa\x0cb\r\n\r\n c \rd")
    assert read_lines("f") == [(1, "a\x0cb"), (3, "c"), (4, "d")]
    Path("f").write_bytes(b"\xef\xbb\xbfa\x0cb 0\r\n\r\n c 1 \rd")
    with pytest.raises(CaffeError) as caught:
        ImageList(Path("f"), "", True, 0, 0)
    assert caught.value.shown().startswith("f:4: ")
    assert caught.value.shown().endswith("\n     4 | d")
