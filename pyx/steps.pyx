# cython: binding=False
"""Plans that run one after another, with no Python between their launches."""

cimport cython
from libc.stdint cimport uintptr_t
from native_run cimport MOST_POINTERS, Arguments, Runner, counted, runner_of, start

include "native_plan.pxi"

cdef enum:
    WORKSPACE = -2
    ABSENT = -1


@cython.final
cdef class Step:
    cdef object run
    cdef Runner runner
    cdef int count
    cdef int slots[MOST_POINTERS]
    cdef uintptr_t offsets[MOST_POINTERS]

    def __init__(self, run, places):
        self.run, self.runner, self.count = run, runner_of(run), counted(len(places))
        for index, place in enumerate(places):
            self.slots[index], self.offsets[index] = place


@cython.final
cdef class Steps(NativePlan):
    """Each step is a plan's `run`, and for each of its pointers a slot and a byte offset; with none, it gets all."""

    cdef tuple steps
    cdef size_t temporary_bytes

    def __init__(self, steps, temporary_bytes=0):
        self.steps, self.temporary_bytes = tuple([Step(*step) for step in steps]), temporary_bytes

    cdef int run_with(self, const Arguments* outer, scalars) except -1:
        cdef Arguments inner
        cdef Step step
        for step in self.steps:
            inner = outer[0]
            inner.count, inner.workspace = step.count or outer.count, outer.workspace + self.temporary_bytes
            for index in range(step.count):
                slot = step.slots[index]
                base = 0 if slot == ABSENT else outer.workspace if slot == WORKSPACE else outer.pointers[slot]
                inner.pointers[index] = base + step.offsets[index]
            start(&step.runner, &inner, scalars)
        return 0
