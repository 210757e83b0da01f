"""1x1 convolutions with channels first, on Hopper's tensor cores."""
