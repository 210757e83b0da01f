"""A problem in one line, from the fields that its key holds. `autotuned ls` loads this: no NumPy."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

Fields = Mapping[str, Any]


def shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def caption(group: str, fields: Fields) -> str:
    """Any group that is not an operator's is a user's function."""
    try:
        return " ".join(_OPERATORS[group](fields) if group in _OPERATORS else [group, *_function(fields)])
    except (KeyError, TypeError):  # a later release's record
        return " ".join([group, *(f"{name}={value}" for name, value in fields.items())])


def _conv(fields: Fields) -> list[str]:
    words = ["conv_transpose" if fields["transposed"] else "conv", fields["direction"]]
    words += [f"x={shape_text(fields['input'])}", f"w={shape_text(fields['weight'])}"]
    for name, default in (("stride", 1), ("padding", 0), ("dilation", 1), ("output_padding", 0)):
        if (values := fields[name]) == "same":
            words.append("padding=same")
        elif set(values) != {default}:
            words.append(f"{name}={values[0] if len(set(values)) == 1 else shape_text(values)}")
    optional = {
        f"groups={fields['groups']}": fields["groups"] > 1,
        "no-tf32": not fields["allow_tf32"],
        "+scale": fields["scale"] != 1,
        "+side_input": fields["side_input"],
        "+bias": fields["bias"],
        f"+{fields['activation']}": fields["activation"] is not None,
    }
    return [*words, fields["dtype"], fields["layout"], *(word for word, shown in optional.items() if shown)]


def _batch_norm(fields: Fields) -> list[str]:
    mode, x = "training" if fields["training"] else "inference", f"x={shape_text(fields['input'])}"
    absent = [f"no-{name}" for name in ("weight", "bias", "running_stats") if not fields[name]]
    return ["batch_norm", fields["direction"], mode, x, fields["dtype"], fields["layout"], *absent]


def _matmul(fields: Fields) -> list[str]:
    sides = [f"{side}={shape_text(fields[side])}{'.T' * fields[f'transpose_{side}']}" for side in "ab"]
    return ["matmul", *sides, fields["dtype"], *["tf32"] * fields["allow_tf32"], *["+bias"] * fields["bias"]]


def _max_pool(fields: Fields) -> list[str]:
    sizes = [f"{name}={shape_text(fields[name])}" for name in ("window", "stride", "padding") if any(fields[name])]
    words = ["max_pool", fields["direction"], f"x={shape_text(fields['input'])}", *sizes]
    return [*words, fields["dtype"], fields["layout"], *["ceil"] * fields["ceil_mode"]]


def _layer_norm(fields: Fields) -> list[str]:
    optional = "weight", "bias" if fields["direction"] == "forward" else "parameter_gradients"
    absent = [f"no-{name}" for name in optional if not fields[name]]
    return ["layer_norm", fields["direction"], f"x={shape_text(fields['input'])}", fields["dtype"], *absent]


def _function(fields: Fields) -> list[str]:
    return [f"key={fields['key']!r}", *fields["arrays"]]


_OPERATORS: dict[str, Callable[[Fields], list[str]]] = {
    "conv": _conv,
    "batch_norm": _batch_norm,
    "matmul": _matmul,
    "aten::max_pool2d": _max_pool,
    "aten::layer_norm": _layer_norm,
}
