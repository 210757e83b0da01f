"""How it can be computed: devices, and each vendor's candidates."""
