# Running a plan without the GIL. dropin/hook/plan.h declares the same structs for C++.

from cpython.object cimport PyObject
from libc.stdint cimport uintptr_t

cdef enum:
    MOST_POINTERS = 12
    MOST_SCALARS = 4

ctypedef struct Arguments:
    uintptr_t pointers[MOST_POINTERS]
    uintptr_t workspace, stream
    double scalars[MOST_SCALARS]
    int pointer_count, scalar_count

# `failed` is NULL after a success. Otherwise it is the plan whose `raise_for(status)` says what went wrong.
ctypedef struct Outcome:
    PyObject* failed
    int status

ctypedef Outcome (*Launcher)(PyObject* plan, const Arguments* arguments) noexcept nogil

# It borrows the plan, which its holder keeps alive.
ctypedef struct Runner:
    PyObject* plan
    Launcher launch


cdef inline Runner runner_of(plan) except *:
    return Runner(<PyObject*>plan, <Launcher><void*><uintptr_t>plan.launcher)


cdef inline Outcome outcome_of(PyObject* plan, int status) noexcept nogil:
    cdef Outcome outcome
    outcome.failed, outcome.status = plan if status else NULL, status
    return outcome


cdef inline int start(Runner runner, Arguments* arguments, scalars) except -1:
    cdef Outcome outcome
    if len(scalars) > MOST_SCALARS:
        raise ValueError(f"a plan has at most {<int>MOST_SCALARS} scalars")
    arguments.scalar_count = len(scalars)
    for index in range(arguments.scalar_count):
        arguments.scalars[index] = scalars[index]
    with nogil:
        outcome = runner.launch(runner.plan, arguments)
    if outcome.failed != NULL:
        (<object>outcome.failed).raise_for(outcome.status)
    return 0


cdef inline int counted(Py_ssize_t pointers) except -1:
    if pointers > MOST_POINTERS:
        raise ValueError(f"a plan has at most {<int>MOST_POINTERS} pointers")
    return pointers
