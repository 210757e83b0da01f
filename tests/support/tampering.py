"""Candidates that are real kernels with one fault added."""

import autotuned as at
from autotuned.base.errors import BackendError
from autotuned.core.device import host_array
from autotuned.core.keys import key_for
from autotuned.core.plan import Candidate, Family
from autotuned.devices.cpu.numpy.family import NumpyFamily
from autotuned.devices.registry import get_device
from autotuned.operators.conv import OPERATOR
from autotuned.operators.conv.convolution import Convolution
from autotuned.operators.conv.cpu import convolve as convolve_in_numpy
from autotuned.runtime.process import process
from tests.support.calls import convolve, problem


class Tampered:
    def __init__(self, task, tamper, workspace=0, repeats=1):
        numpy = NumpyFamily(Convolution, convolve_in_numpy)
        self._plan = numpy.build(task, next(iter(numpy.candidates(task))).detail, {})
        self._size, self._tamper, self.repeats = task.computation.operands[2].size, tamper, repeats
        self.workspace = workspace

    def run(self, pointers, workspace, stream, scalars):
        out = host_array(pointers[2], "float32", (self._size + 1,), (1,))
        before = out[:-1].copy()
        for _ in range(self.repeats):
            self._plan.run(pointers, workspace, stream, scalars)
        self._tamper(out, before, workspace)

    def artifacts(self):
        return {}


def raising(error):
    def tamper(*_):
        raise error

    return tamper


FAULTS = {
    "right": (lambda out, before, workspace: None, None),
    "skips": (lambda out, before, workspace: out.put(7, before[7]), "unwritten"),
    "overflows": (lambda out, before, workspace: out.put(11, float("inf")), "infinite"),
    "far-end": (lambda out, before, workspace: out.put(-2, out[-2] + 0.01), "wrong result"),
    "overruns": (lambda out, before, workspace: out.put(-1, 0), "outside out"),
    "scribbles": (lambda out, before, workspace: get_device("cpu").fill(workspace, 0, 4), "outside its workspace"),
    "refuses": (raising(BackendError("not today")), "not today"),
}


class Offer(Family):
    kind = Convolution

    def __init__(self, name, **plans):
        self.name, self.plans, self.built = name, plans, []

    def candidates(self, task):
        return [Candidate(detail) for detail in self.plans]

    def build(self, task, detail, artifacts):
        self.built.append(detail)
        if detail not in self.plans:
            raise BackendError("no such kernel")
        return Tampered(task, *self.plans[detail])


RIGHT = FAULTS["right"][0]


def record(size=6):
    return process().client.lookup(key_for(OPERATOR, problem(size), get_device("cpu"))).record


def choice():
    convolve()
    (name,) = at.choices().values()
    return name
