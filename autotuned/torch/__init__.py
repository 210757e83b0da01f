"""The PyTorch drop-in: convolutions, norms and max pools run their tuned kernels."""

import torch  # noqa: F401  # first, since its import may load the drop-in

from autotuned.torch.dropin import disable, enable

__all__ = ["disable", "enable"]
