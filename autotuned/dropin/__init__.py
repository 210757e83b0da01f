"""The PyTorch drop-in: taking calls from the dispatcher. It knows no operator."""

import torch  # noqa: F401  # first, since its import may load this package
