"""Timing, checking and choosing. Knows no vendor and no operator."""
