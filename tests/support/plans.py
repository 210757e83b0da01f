"""Run any plan on any device from NumPy inputs, and compare all that it wrote with the float64 reference.

`check_plan(device, plan, computation, rng)` does it all. Tensors are float64 arrays of shape N, C, spatial, in dicts
by slot; `run_plan` lays them out and converts them as the computation's operands say.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import as_strided

from autotuned.base.dtypes import EPSILON, ITEMSIZE, STORAGE, accumulator, decode, encode
from autotuned.core.epilogue import BIAS, FIRST, OUT, SECOND, SIDE_INPUT, Finish
from autotuned.operators.batch_norm.problem import BatchNormProblem
from autotuned.operators.conv.convolution import Convolution
from autotuned.operators.matmul.problem import MatmulProblem
from tests.support import reference

GUARD_BYTES = 1024
POISON = 0xFF  # a NaN in every dtype, so that reading past an input shows as well


@dataclass
class Case:
    inputs: dict  # by slot
    scalars: tuple
    expected: dict  # by slot: (values, tolerance)

    def check(self, outputs, label=""):
        for slot, (values, tolerance) in self.expected.items():
            assert_close(outputs[slot], values, tolerance, f"{label}, slot {slot}")


def assert_close(got, expected, tolerance, label=""):
    assert got.shape == expected.shape, label
    wrong = ~(abs(got - expected) <= tolerance)
    if wrong.any():
        at = tuple(map(int, np.argwhere(wrong)[0]))
        raise AssertionError(f"{label}: {wrong.sum()} of {wrong.size} wrong; at {at}, {got[at]} for {expected[at]}")


def rounded(values, dtype):
    """The nearest values that `dtype` holds, in float64."""
    return decode(encode(values, dtype), dtype).astype(np.float64)


def product_tolerance(values, dtype, allow_tf32, terms):
    """For sums of products whose variance is 1."""
    rounding = 4 * EPSILON["float16" if allow_tf32 else dtype]
    return (rounding + EPSILON[accumulator(dtype)] * (256 + 4 * math.sqrt(terms))) * (1 + abs(values))


def _draw(computation, rng, distribution):
    """`distribution(operand)` gives the mean and deviation of each tensor that is read."""
    return {
        slot: rounded(rng.normal(*distribution(operand), operand.shape), operand.dtype)
        for slot, operand in enumerate(computation.operands)
        if operand and operand.access != "write"
    }


def _epilogue_case(computation, rng, inputs, plain, tolerance):
    epilogue = computation.epilogue
    scalars = (float(rng.choice([-2.5, 0.375, 3])) if epilogue.scaled else 1.0, rng.uniform(-1, 1), rng.uniform(0, 0.5))
    values = reference.epilogue(plain, inputs.get(BIAS), inputs.get(SIDE_INPUT), epilogue.activation, *scalars)
    tolerance = tolerance * abs(scalars[0]) + bool(epilogue) * 4 * EPSILON[computation.dtype] * (2 + abs(values))
    return Case(inputs, scalars, {OUT: (values, tolerance)})


def _convolution_case(conv, rng):
    deviation = conv.reduction_length**-0.25
    inputs = _draw(conv, rng, lambda operand: (0, 1 if operand.name in ("bias", "side_input") else deviation))
    plain = reference.convolution(conv, inputs[FIRST], inputs[SECOND])
    tolerance = product_tolerance(plain, conv.dtype, conv.allow_tf32, conv.reduction_length)
    return _epilogue_case(conv, rng, inputs, plain, tolerance)


def _finish_case(finish, rng):
    inputs = _draw(finish, rng, lambda operand: (0, 3 if operand.name == "out" else 1))
    return _epilogue_case(finish, rng, inputs, inputs[OUT], 2 * EPSILON[finish.dtype] * abs(inputs[OUT]))


def _batch_norm_case(problem, rng, mean=0.5):
    distributions = {"x": (mean, 1), "running_mean": (mean, 0.3), "running_var": (1, 0.1), "dy": (0.2, 1)}
    inputs = _draw(problem, rng, lambda operand: distributions.get(operand.name, (0, 1)))
    slots = {operand.name: slot for slot, operand in enumerate(problem.operands) if operand}
    momentum, eps, wide = rng.uniform(0.05, 0.9), float(rng.choice([0.01, 0.1])), accumulator(problem.dtype)
    if problem.direction == "backward":
        saved = reference.batch_norm(inputs[slots["x"]], training=True, eps=eps)
        inputs |= {slots[name]: rounded(saved[name], wide) for name in ("mean", "inv_std")}
    named = {name: inputs[slot] for name, slot in slots.items() if slot in inputs}
    if problem.direction == "forward":
        results = reference.batch_norm(**named, training=problem.training, momentum=momentum, eps=eps)
    else:
        results = reference.batch_norm_backward(**named, training=problem.training)
    # An error of a few units in the last place of the mean is multiplied by inv_std, which is large for few values.
    unit = EPSILON[wide] * (64 + 8 * abs(mean)) * max(1, (results | named)["inv_std"].max()) ** 2
    expected = {}
    for name, values in results.items():
        terms = problem.reduction_length if name in ("dweight", "dbias") else 0
        rounding = EPSILON[problem.operands[slots[name]].dtype]
        size = 1 if name.endswith("mean") else 1 + abs(values)
        expected[slots[name]] = (values, unit * (size + terms / 4) + 2 * rounding * (1 + abs(values)))
    return Case(inputs, (momentum, eps), expected)


def _matmul_case(problem, rng):
    inputs = _draw(problem, rng, lambda operand: (0, 1 if operand.name == "bias" else problem.k**-0.25))
    values = reference.matmul(inputs[FIRST], inputs[SECOND], inputs.get(BIAS))
    tolerance = product_tolerance(abs(values) + problem.bias, problem.dtype, problem.allow_tf32, problem.k)
    return Case(inputs, (), {OUT: (values, tolerance)})


_CASES = {
    MatmulProblem: _matmul_case,
    Convolution: _convolution_case,
    Finish: _finish_case,
    BatchNormProblem: _batch_norm_case,
}


def random_case(computation, rng, **options):
    """Random inputs and scalars with their results. Batch norm takes `mean`, that of x."""
    return _CASES[type(computation)](computation, rng, **options)


def _laid_out(flat, operand):
    return as_strided(flat, operand.shape, [stride * flat.itemsize for stride in operand.strides])


def _stored(values, operand):
    flat = np.zeros(operand.size, STORAGE[operand.dtype])
    _laid_out(flat, operand)[...] = encode(values, operand.dtype)
    return flat


def run_plan(device, plan, computation, inputs, scalars=(), misaligned=False):
    """What the plan wrote, by slot. Outputs and workspace start as NaNs; inputs and guard bytes must not change.

    `misaligned` puts each tensor one element past an aligned address.
    """
    operands = {slot: operand for slot, operand in enumerate(computation.operands) if operand}
    guards = []
    with ExitStack() as stack:

        def allocate(name, nbytes, shift=0):
            base = device.allocate(nbytes + shift + 2 * GUARD_BYTES)
            stack.callback(device.free, base)
            device.fill(base, POISON, nbytes + shift + 2 * GUARD_BYTES)
            address = base + GUARD_BYTES + shift
            guards.extend([(f"before {name}", address - GUARD_BYTES), (f"after {name}", address + nbytes)])
            return address

        pointers = [0] * len(computation.operands)
        uploaded = {slot: _stored(values, operands[slot]) for slot, values in inputs.items()}
        for slot, operand in operands.items():
            pointers[slot] = allocate(operand.name, operand.nbytes, misaligned * ITEMSIZE[operand.dtype])
            if slot in uploaded:
                device.copy(pointers[slot], uploaded[slot].ctypes.data, operand.nbytes)
        plan.run(pointers, allocate("the workspace", plan.workspace), 0, scalars)
        device.synchronize()

        for where, address in guards:
            assert (device.read(address, "uint8", GUARD_BYTES) == POISON).all(), f"the plan wrote {where}"
        outputs = {}
        for slot, operand in operands.items():
            flat = device.read(pointers[slot], STORAGE[operand.dtype], operand.size)
            if operand.access == "read":
                assert flat.tobytes() == uploaded[slot].tobytes(), f"the plan changed its input {operand.name}"
            else:
                outputs[slot] = decode(_laid_out(flat, operand), operand.dtype).astype(np.float64)
        return outputs


def built_plans(family, task):
    """All of a family's candidates, by their details."""
    details = [candidate.detail for candidate in family.candidates(task)]
    assert details
    with ThreadPoolExecutor() as compilers:
        return dict(zip(details, compilers.map(lambda detail: family.build(task, detail, {}), details), strict=True))


def check_plan(device, plan, computation, rng, label="", misaligned=False, **options):
    case = random_case(computation, rng, **options)
    outputs = run_plan(device, plan, computation, case.inputs, case.scalars, misaligned)
    case.check(outputs, f"{label} on {computation}")
