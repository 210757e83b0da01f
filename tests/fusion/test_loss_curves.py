"""Real models learn with fused chains as they do without."""

import copy

import pytest
import torch
import torch.nn.functional as F

from tests.support.fusion import fused_calls, fusing
from tools.unets import TIME_FEATURES, DiffusionUNet

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
STEPS, WINDOW = 200, 25


def classifier(library, name, layout):
    """Each class is a pattern under noise, and a fifth of the labels are wrong, so the loss levels off above 0."""
    module = pytest.importorskip(library)
    model = (module.create_model if library == "timm" else module.models.get_model)(name, num_classes=10)
    patterns = F.interpolate(torch.randn(10, 3, 4, 4), size=64)

    def loss(model):
        labels = torch.randint(10, (64,))
        images = (patterns[labels] + 2 * torch.randn(64, 3, 64, 64)).contiguous(memory_format=layout)
        return F.cross_entropy(model(images), labels.where(torch.rand(64) < 0.8, torch.randint(10, (64,))))

    return model.to(memory_format=layout), loss


def denoiser():
    def loss(model):
        latents, noise = F.interpolate(torch.randn(8, 4, 4, 4), size=32), torch.randn(8, 4, 32, 32)
        return F.mse_loss(model(latents + noise, torch.randn(8, TIME_FEATURES)).float(), noise)

    return DiffusionUNet(), loss


MODELS = {
    "resnet": lambda: classifier("torchvision", "resnet18", torch.channels_last),
    "efficientnet": lambda: classifier("timm", "efficientnet_b0", torch.contiguous_format),
    "diffusion_unet": denoiser,
}


def curve(model, loss_of):
    torch.manual_seed(1)
    optimizer, losses = torch.optim.AdamW(model.parameters(), lr=2e-4, fused=True), []
    for _ in range(STEPS):
        with torch.device("cuda"), torch.autocast("cuda", torch.bfloat16):
            loss = loss_of(model)
        optimizer.zero_grad(), loss.backward(), optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses).view(-1, WINDOW).mean(1)


@pytest.mark.parametrize("name", MODELS)
def test_the_loss_follows_stocks(name, monkeypatch):
    torch.manual_seed(0)
    with torch.device("cuda"):
        model, loss_of = MODELS[name]()
    wanted = curve(copy.deepcopy(model), loss_of)
    with fusing(monkeypatch):
        got, calls = curve(model, loss_of), fused_calls()
    print(name, [round(each, 3) for each in wanted.tolist()], [round(each, 3) for each in got.tolist()])
    norms = sum("Norm" in type(module).__name__ for module in model.modules())
    assert sum(calls.values()) > 1.4 * norms * STEPS, calls
    assert wanted[-1] < 0.8 * wanted[0]
    torch.testing.assert_close(got, wanted, rtol=0.1, atol=0)
