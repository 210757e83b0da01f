import pytest
import torch
from torch import nn

from tests.support.light import DEVICE


@pytest.fixture
def norm():
    return nn.BatchNorm2d(8).to(DEVICE)


@pytest.fixture
def values():
    torch.manual_seed(0)
    return torch.randn(4, 8, 8, 8, device=DEVICE)
