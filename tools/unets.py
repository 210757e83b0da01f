"""The benchmark's two models that no library on a bare PyTorch image has."""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

TIME_FEATURES = 64


class _TimedBlock(nn.Module):
    """Two normalized convolutions, with the diffusion step's embedding added between them."""

    def __init__(self, channels: int, filters: int) -> None:
        super().__init__()
        self.first, self.second = (
            nn.Sequential(nn.GroupNorm(32, width), nn.SiLU(), nn.Conv2d(width, filters, 3, padding=1))
            for width in (channels, filters)
        )
        self.embedding = nn.Linear(TIME_FEATURES, filters)
        self.shortcut = nn.Identity() if channels == filters else nn.Conv2d(channels, filters, 1)

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        hidden = self.first(x) + self.embedding(time)[..., None, None]
        return torch.add(self.shortcut(x), self.second(hidden))


class DiffusionUNet(nn.Module):
    """A denoiser of latents with 4 channels. Each level holds the levels below it."""

    class _Level(nn.Module):
        def __init__(self, channels: int, width: int, *deeper: int) -> None:
            super().__init__()
            below = deeper[0] if deeper else width
            self.encoder = nn.ModuleList([_TimedBlock(channels, width), _TimedBlock(width, width)])
            self.shrink, self.smooth = nn.Conv2d(width, width, 3, 2, 1), nn.Conv2d(below, below, 3, padding=1)
            self.inner = type(self)(width, *deeper) if deeper else None
            self.decoder = nn.ModuleList([_TimedBlock(below + width, width), _TimedBlock(width, width)])

        def forward(self, x: Tensor, time: Tensor) -> Tensor:
            for block in self.encoder:
                x = block(x, time)
            small = self.inner(self.shrink(x), time) if self.inner else self.shrink(x)
            x = torch.cat([self.smooth(F.interpolate(small, scale_factor=2.0)), x], 1)
            for block in self.decoder:
                x = block(x, time)
            return x

    def __init__(self) -> None:
        super().__init__()
        self.stem, self.head = nn.Conv2d(4, 128, 3, padding=1), nn.Conv2d(128, 4, 3, padding=1)
        self.levels = self._Level(128, 128, 256, 512)

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        return self.head(self.levels(self.stem(x), time))  # type: ignore[no-any-return]


class MedicalUNet(nn.Module):
    """Segments volumes into 3 classes, in the manner of nnU-Net."""

    def __init__(self) -> None:
        super().__init__()
        pairs = list(itertools.pairwise((32, 64, 128, 256, 320)))
        self.stem, self.head = self._stage(1, 32), nn.Conv3d(32, 3, 1)
        self.encoder = nn.ModuleList(self._stage(narrow, wide, stride=2) for narrow, wide in pairs)
        self.enlargers = nn.ModuleList(nn.ConvTranspose3d(wide, narrow, 2, 2) for narrow, wide in reversed(pairs))
        self.decoder = nn.ModuleList(self._stage(2 * narrow, narrow) for narrow, _ in reversed(pairs))

    @staticmethod
    def _stage(channels: int, filters: int, stride: int = 1) -> nn.Sequential:
        stage = nn.Sequential()
        for convolution in (nn.Conv3d(channels, filters, 3, stride, 1), nn.Conv3d(filters, filters, 3, padding=1)):
            stage.extend([convolution, nn.InstanceNorm3d(filters, affine=True), nn.LeakyReLU(inplace=True)])
        return stage

    def forward(self, x: Tensor) -> Tensor:
        x, skipped = self.stem(x), []
        for stage in self.encoder:
            skipped.append(x)
            x = stage(x)
        for enlarge, stage in zip(self.enlargers, self.decoder, strict=True):
            x = stage(torch.cat([enlarge(x), skipped.pop()], 1))
        return self.head(x)  # type: ignore[no-any-return]
