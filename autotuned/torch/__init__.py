"""The PyTorch drop-in: convolutions and batch norms run their tuned kernels."""

import torch  # noqa: F401  # first, since its import may load the drop-in

from autotuned.torch.dropin import disable, enable

__all__ = ["disable", "enable"]
