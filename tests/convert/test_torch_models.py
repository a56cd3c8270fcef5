import hashlib
from pathlib import Path
from unittest.mock import Mock

import timm
import torch
from torchvision import models

from caffe_compat import to_torch

from ..nets import assert_close, refusal, run


def assert_converted(module, side):
    x = torch.randn(1, 3, side, side)
    ours = to_torch("out.prototxt", "out.caffemodel")(x)
    assert_close(ours.detach(), module.eval()(x).detach(), 1e-4)


def test_a_model_takes_a_state_dict():
    module = models.squeezenet1_1(num_classes=5)
    torch.save({f"module.{key}": value for key, value in module.state_dict().items()}, "s.pth")
    run("convert torchvision:squeezenet1_1 out.prototxt -weights s.pth")
    assert_converted(module, 224)
    assert "do not fit" in refusal("convert torchvision:squeezenet1_0 b.prototxt -weights s.pth")
    assert 'did you mean "resnet18"' in refusal("convert torchvision:resnet_18 b.prototxt")
    assert "no settings" in refusal("convert torchvision:resnet18:wide b.prototxt")


def test_a_model_is_traced_at_the_size_that_is_asked_for():
    module = models.resnet18()
    torch.save(module.state_dict(), "r.pth")
    run("convert torchvision:resnet18 out.prototxt -weights r.pth --input-shape 3,256,256")
    assert_converted(module, 256)


def test_transform_input_is_known_from_the_content_or_asked_for(monkeypatch):
    module = models.googlenet(aux_logits=False, init_weights=False, transform_input=True)
    for part in module.modules():  # or the input would fade away before the output
        if isinstance(part, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(part.weight)
    published = models.GoogLeNet_Weights.DEFAULT.value
    torch.save(module.state_dict(), name := Path(published.url).name)
    command = f"convert torchvision:googlenet out.prototxt -weights {name} --input-shape 3,64,64"
    assert "googlenet:transform_input=True" in refusal(command)
    run(command.replace("googlenet ", "googlenet:transform_input=True "))
    assert_converted(module, 64)
    digest = hashlib.sha256(Path(name).read_bytes()).hexdigest()
    monkeypatch.setattr(published, "url", f"googlenet-{digest[:8]}.pth")
    Path("out.prototxt").write_text("")
    run(command)
    assert_converted(module, 64)


def test_timm_takes_a_state_dict_or_says_what_it_lacks(monkeypatch):
    module = timm.create_model("test_resnet", num_classes=5)
    torch.save(module.state_dict(), "t.pth")
    run("convert timm:test_resnet out.prototxt -weights t.pth")
    assert_converted(module, 160)
    assert 'did you mean "resnet18.a1_in1k"' in refusal("convert timm:resnet18.a1_1k b.prototxt")
    assert "the only setting" in refusal("convert timm:resnet18:wide b.prototxt")
    monkeypatch.setattr(timm.models._builder, "load_pretrained", Mock(side_effect=OSError("down")))
    assert "test_resnet:pretrained=False" in refusal("convert timm:test_resnet b.prototxt")
    run("convert timm:test_resnet:pretrained=False b.prototxt")
