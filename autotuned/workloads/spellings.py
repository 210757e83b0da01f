"""What files and options may call a dtype or some directions. The commands load this at start-up: no NumPy."""

DTYPE_NAMES = {
    name: names[0]
    for names in [
        ("float32", "fp32", "float"),
        ("float16", "fp16", "half"),
        ("bfloat16", "bf16"),
        ("float64", "fp64", "double"),
    ]
    for name in names
}

DIRECTION_NAMES = {
    "forward": ("forward",),
    "backward_data": ("backward_data",),
    "backward_weight": ("backward_weight",),
    "backward": ("backward_data", "backward_weight"),
    "all": ("forward", "backward_data", "backward_weight"),
}
