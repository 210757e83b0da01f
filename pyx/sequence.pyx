# cython: binding=False
"""Plans made of other plans, with no Python between their launches."""

from os import register_at_fork

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.pythread cimport PyThread_get_thread_ident
from native_run cimport runner_of

include "native_plan.pxi"

cdef enum:
    WORKSPACE = -2
    ABSENT = -1

ctypedef struct Stage:
    Runner runner
    int count
    int slots[MOST_POINTERS]
    uintptr_t offsets[MOST_POINTERS]

ctypedef int (*Count)() noexcept nogil


def native(run):
    """The native plan whose `run` this is, or one that calls it."""
    plan = getattr(run, "__self__", None)
    return plan if hasattr(plan, "launcher") else PythonPlan(run)


@cython.final
cdef class PythonPlan(NativePlan):
    cdef object function
    cdef dict errors  # by thread

    def __init__(self, function):
        self.function, self.errors, self.needs_python = function, {}, True

    cdef Outcome launch(self, const Arguments* given) noexcept nogil:
        with gil:
            return outcome_of(<PyObject*>self, self.call(given))

    cdef int call(self, const Arguments* given) noexcept:
        try:
            pointers = [given.pointers[slot] for slot in range(given.pointer_count)]
            scalars = tuple([given.scalars[index] for index in range(given.scalar_count)])
            self.function(pointers, given.workspace, given.stream, scalars)
        except BaseException as error:
            self.errors[PyThread_get_thread_ident()] = error
            return 1
        return 0

    def raise_for(self, status):
        raise self.errors.pop(PyThread_get_thread_ident())


@cython.final
cdef class Sequence(NativePlan):
    """Each stage is a plan's `run`, and for each of its pointers a slot and a byte offset; with none, it gets all."""

    cdef readonly list plans
    cdef Stage* stages
    cdef int count
    cdef size_t temporary_bytes

    def __init__(self, stages, temporary_bytes=0):
        stages = list(stages)
        self.plans, self.temporary_bytes = [native(run) for run, _ in stages], temporary_bytes
        self.needs_python = any([plan.needs_python for plan in self.plans])
        self.stages = <Stage*>PyMem_Calloc(len(stages), sizeof(Stage))
        if self.stages == NULL:
            raise MemoryError
        for number, (_, places) in enumerate(stages):
            stage = &self.stages[<int>number]
            stage.runner, stage.count = runner_of(self.plans[number]), counted(len(places))
            for index, place in enumerate(places):
                stage.slots[index], stage.offsets[index] = place
        self.count = len(stages)

    def __dealloc__(self):
        PyMem_Free(self.stages)

    cdef Outcome launch(self, const Arguments* given) noexcept nogil:
        cdef Arguments inner
        cdef Outcome outcome = outcome_of(NULL, 0)
        cdef Stage* stage
        cdef int number, index, slot
        cdef uintptr_t base
        for number in range(self.count):
            stage, inner = &self.stages[number], given[0]
            inner.pointer_count = stage.count or given.pointer_count
            inner.workspace += self.temporary_bytes
            for index in range(stage.count):
                slot = stage.slots[index]
                base = given.workspace if slot == WORKSPACE else given.pointers[slot] if slot >= 0 else <uintptr_t>0
                inner.pointers[index] = base + stage.offsets[index]
            outcome = stage.runner.launch(stage.runner.plan, &inner)
            if outcome.failed != NULL:
                break
        return outcome


cdef int forks = 0


def _count_fork():
    global forks
    forks += 1


register_at_fork(after_in_child=_count_fork)


@cython.final
cdef class ForThreadCount(NativePlan):
    """Runs `usual` on a thread whose OpenMP count, read through `count_address`, is `threads`; else `otherwise`.

    A forked child inherits the count but not the threads, so it runs `otherwise` too.
    """

    cdef tuple plans
    cdef Runner usual, otherwise
    cdef Count count
    cdef int threads, forks

    def __init__(self, uintptr_t count_address, int threads, usual, otherwise):
        self.count, self.threads, self.plans = <Count>count_address, threads, (native(usual), native(otherwise))
        self.usual, self.otherwise = runner_of(self.plans[0]), runner_of(self.plans[1])
        self.needs_python, self.forks = self.plans[0].needs_python, forks

    cdef Outcome launch(self, const Arguments* given) noexcept nogil:
        cdef bint as_usual = self.forks == forks and (self.count == NULL or self.count() == self.threads)
        cdef Runner runner = self.usual if as_usual else self.otherwise
        return runner.launch(runner.plan, given)
