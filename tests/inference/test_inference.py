from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from caffe_compat import TEST, Net, to_torch
from caffe_compat.data.datum import decode_datum

from .. import judge
from ..data.test_standard import records
from ..nets import SMALL_NET, assert_close, inputs, layer, refusal, run, write_solver
from ..pycaffe.test_pycaffe import DEPLOY


def test_extract_features():
    write_solver(net=SMALL_NET.replace("mirror: true", ""))
    judge.tool("caffe train -solver solver.prototxt", ["net.prototxt"], ["run_iter_10.caffemodel"])
    command = "extract_features run_iter_10.caffemodel net.prototxt a,score {0}_a,{0}_score 3 lmdb"
    run(command.format("ours"))
    for blob in ("a", "score") if not judge.ROOT else ():
        Path(f"theirs_{blob}").mkdir()
    judge.tool(command.format("theirs"), writes=["theirs_a/data.mdb", "theirs_score/data.mdb"])
    for blob in "a", "score":
        assert_close(
            *(
                {
                    key: decode_datum(value, "as stored")[0]
                    for key, value in records(f"{whose}_{blob}")
                }
                for whose in ("ours", "theirs")
            ),
            1e-5,
        )
    assert 'did you mean "score"' in refusal(command.format("new").replace(",score ", ",scor "))


CLASSIFY = "classify -model net.prototxt -weights net.caffemodel"


@pytest.fixture
def pictures():
    Path("net.prototxt").write_text(DEPLOY)
    Net("net.prototxt", TEST).save("net.caffemodel")
    pixels = np.random.RandomState(0).randint(256, size=(3, 10, 10, 3)).astype(np.uint8)
    for i, picture in enumerate(pixels):
        cv2.imwrite(f"{i}.png", picture)
    return torch.from_numpy(pixels).permute(0, 3, 1, 2)


@pytest.mark.parametrize("rgb", [False, True])
def test_classify(pictures, capsys, rgb):
    Path("names.txt").write_text("cat\ndog\nsea lion\nant\nbee\n")
    run(
        f"{CLASSIFY} 0.png 1.png 2.png --labels names.txt --top 2 --mean 90,100,110 --scale 0.01 --resize 10 {'--rgb' * rgb}"
    )
    x = (
        (pictures.flip(1) if rgb else pictures)[..., 1:9, 1:9]
        - torch.tensor([90, 100, 110])[:, None, None]
    ) * 0.01
    scores, classes = to_torch("net.prototxt", "net.caffemodel")(x).topk(2)
    lines, names = capsys.readouterr().out.splitlines(), Path("names.txt").read_text().splitlines()
    assert lines[::3] == ["0.png", "1.png", "2.png"]
    shown = [line.split(maxsplit=1) for line in lines if line.startswith(" ")]
    assert [name for _, name in shown] == [names[i] for i in classes.flatten()]
    assert [float(score) for score, _ in shown] == pytest.approx(
        scores.flatten().tolist(), abs=1e-4
    )


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("net.prototxt", "cannot be decoded"),
        ("0.png --labels net.prototxt", "for 5 classes"),
        ("0.png --mean grey", "expected a mean file"),
        ("0.png --resize 4", "the net takes 3 x 8 x 8"),
    ],
)
def test_classify_refuses(pictures, flags, cause):
    assert cause in refusal(f"{CLASSIFY} {flags}")


@pytest.mark.parametrize("kind", ["ArgMax", "ReLU", "Reduction"])
def test_classify_needs_a_score_for_each_class(pictures, kind):
    Path("net.prototxt").write_text(inputs(data=(2, 3, 4, 4)) + layer(kind, "data -> out"))
    assert "not a score for each class" in refusal(f"{CLASSIFY} 0.png")


def test_a_jpeg_is_cut_short_whatever_its_thumbnail_and_padding(pictures):
    jpeg = cv2.imencode(".jpg", cv2.imread("0.png"))[1].tobytes()
    thumbnail = b"\xff\xe2" + (len(jpeg) + 2).to_bytes(2) + jpeg
    Path("padded.jpg").write_bytes(jpeg + bytes(20 * len(jpeg)))
    Path("short.jpg").write_bytes(jpeg[:2] + thumbnail + jpeg[2:-20])
    assert "short.jpg: the JPEG is cut short" in refusal(f"{CLASSIFY} padded.jpg short.jpg")
