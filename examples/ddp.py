"""Data-parallel training with nothing of autotuned's in it. The ranks share the searches that repay themselves.

FLAGS_use_autotune=1 torchrun --standalone --nproc-per-node 2 examples/ddp.py
"""

import os

import torch
import torch.distributed as dist
from torch import nn

rank = int(os.environ["LOCAL_RANK"])
on_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
device = torch.device("cuda", rank) if on_gpus else torch.device("cpu")
dist.init_process_group("nccl" if on_gpus else "gloo")
torch.manual_seed(rank)

layers: list[nn.Module] = []
for channels, filters in ((3, 16), (16, 32), (32, 64)):
    layers += [nn.Conv2d(channels, filters, 3, stride=2, padding=1, bias=False), nn.BatchNorm2d(filters), nn.ReLU()]
model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 3))
model = nn.parallel.DistributedDataParallel(model.to(device))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

for step in range(40):
    labels = torch.randint(3, (16,), device=device)  # the brightest colour
    images = torch.randn(16, 3, 32, 32, device=device) + nn.functional.one_hot(labels, 3)[..., None, None]
    loss = nn.functional.cross_entropy(model(images), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if rank == 0 and step % 13 == 0:
        print(f"step {step}: loss {loss.item():.4f}")
dist.destroy_process_group()
