"""The benchmark's training jobs. They need torchvision, timm and transformers, and make their own weights and data.

Each is built on the default device. `shrink` divides its batch, so that a job can be tried on a CPU.
"""

import functools
import random
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tools.unets import TIME_FEATURES, DiffusionUNet, MedicalUNet


class Job(NamedTuple):
    model: nn.Module
    loss: Callable[[Any, int], Tensor]  # of the model, compiled or not, at a step
    autocast: torch.dtype | None = torch.bfloat16


def _model(library: str, name: str, **options: Any) -> nn.Module:
    create = import_module(library).create_model if library == "timm" else import_module(library).models.get_model
    return create(name, **options)  # type: ignore[no-any-return]


def _classifier(
    library: str,
    name: str,
    batch: int,
    shrink: int,
    side: int = 224,
    channels_last: bool = False,
    autocast: torch.dtype | None = torch.bfloat16,
    **options: Any,
) -> Job:
    memory_format = torch.channels_last if channels_last else torch.contiguous_format
    model = _model(library, name, **options).to(memory_format=memory_format)  # type: ignore[call-overload]
    images = torch.randn(max(batch // shrink, 2), 3, side, side).contiguous(memory_format=memory_format)
    labels = torch.randint(10, images.shape[:1])
    return Job(model, lambda model, step: F.cross_entropy(model(images), labels), autocast)


def _language_model(model: nn.Module, batch: int, lengths: Sequence[int]) -> Job:
    batches = [torch.randint(1000, (max(batch, 1), length)) for length in lengths]

    def loss(model: Any, step: int) -> Any:
        tokens = batches[step % len(batches)]
        return model(input_ids=tokens, labels=tokens).loss

    return Job(model, loss)


def _llama(shrink: int) -> Job:
    library = import_module("transformers")
    sizes = {"hidden_size": 1024, "intermediate_size": 2816, "num_hidden_layers": 8, "num_attention_heads": 8}
    return _language_model(library.LlamaForCausalLM(library.LlamaConfig(use_cache=False, **sizes)), 8 // shrink, [1024])


def _bert_varying(shrink: int) -> Job:
    """Each batch is as long as its longest sentence."""
    library, lengths = import_module("transformers"), random.Random(0).choices(range(24, 129), k=200)
    return _language_model(library.BertForMaskedLM(library.BertConfig(vocab_size=2048)), 32 // shrink, lengths)


def _diffusion_unet(shrink: int) -> Job:
    latents = torch.randn(max(32 // shrink, 1), 4, 64, 64)
    times = torch.randn(len(latents), TIME_FEATURES)
    return Job(DiffusionUNet(), lambda model, step: F.mse_loss(model(latents, times).float(), latents))


def _medical_unet(shrink: int) -> Job:
    volumes, targets = (torch.randn(2, channels, *[max(128 // shrink, 32)] * 3) for channels in (1, 3))
    return Job(MedicalUNet(), lambda model, step: F.mse_loss(model(volumes).float(), targets), torch.float16)


def _deeplab(shrink: int) -> Job:
    images = torch.randn(max(16 // shrink, 2), 3, 512, 512)
    labels = torch.randint(21, images[:, 0].shape)
    model = _model("torchvision", "deeplabv3_resnet50", weights_backbone=None)
    return Job(model, lambda model, step: F.cross_entropy(model(images)["out"], labels))


def _detection(shrink: int) -> Job:
    """Every image has a size of its own."""
    boxes = torch.tensor([[30.0, 20, 220, 280], [90, 110, 340, 250]])
    targets = [{"boxes": boxes, "labels": torch.tensor([1, 2])}] * max(4 // shrink, 1)

    def loss(model: Any, step: int) -> Any:
        side = functools.partial(random.Random(step).randrange, 380, 640)
        results = model([torch.rand(3, side(), side(), device=boxes.device) for _ in targets], targets)
        return sum(results.values()) if model.training else results

    return Job(_model("torchvision", "fasterrcnn_resnet50_fpn", weights_backbone=None), loss)


_torchvision, _timm = (functools.partial(functools.partial, _classifier, name) for name in ("torchvision", "timm"))
JOBS: dict[str, Callable[[int], Job]] = {
    "resnet50": _torchvision("resnet50", 256, channels_last=True),
    "resnet50_fp16": _torchvision("resnet50", 256, channels_last=True, autocast=torch.float16),
    "efficientnet_b0": _timm("efficientnet_b0", 256),
    "convnext_tiny": _timm("convnext_tiny", 128, channels_last=True),
    "vit_b16": _timm("vit_base_patch16_224", 128),
    "diffusion_unet": _diffusion_unet,
    "medical_unet": _medical_unet,
    "deeplab": _deeplab,
    "llama": _llama,
    "resnet50_batch8": _torchvision("resnet50", 8, channels_last=True),
    "resnet18_small": _torchvision("resnet18", 128, side=32, autocast=None, num_classes=10),
    "bert_varying": _bert_varying,
    "detection": _detection,
}
VARYING = ("bert_varying", "detection")  # whose shapes change from step to step
