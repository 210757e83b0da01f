"""The copies and sums that rewrites put around other kernels."""
