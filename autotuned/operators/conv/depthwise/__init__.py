"""Depthwise convolutions: one sliding window in registers, fed from either layout."""
