# A plan's `run` without lists or Python calls. A NativePlan offers it by its attribute `native_run`: the address.

from cpython.object cimport PyObject
from libc.stdint cimport uintptr_t

cdef extern from "Python.h":
    bint PyCFunction_Check(object)

cdef enum:
    MOST_POINTERS = 10

ctypedef struct Arguments:
    int count
    uintptr_t pointers[MOST_POINTERS]
    uintptr_t workspace, stream

ctypedef int (*NativeRun)(PyObject* plan, const Arguments* arguments, object scalars) except -1

# It borrows from the `run` that it was made of.
ctypedef struct Runner:
    PyObject* plan
    PyObject* run
    NativeRun native


cdef inline Runner runner_of(run) except *:
    plan = run.__self__ if PyCFunction_Check(run) else None
    return Runner(<PyObject*>plan, <PyObject*>run, <NativeRun><void*><uintptr_t>getattr(plan, "native_run", 0))


cdef inline int start(const Runner* runner, const Arguments* arguments, scalars) except -1:
    if runner.native != NULL:
        return runner.native(runner.plan, arguments, scalars)
    pointers = [arguments.pointers[slot] for slot in range(arguments.count)]
    (<object>runner.run)(pointers, arguments.workspace, arguments.stream, scalars)
    return 0


cdef inline int counted(Py_ssize_t pointers) except -1:
    if pointers > MOST_POINTERS:
        raise ValueError(f"a plan has at most {<int>MOST_POINTERS} pointers")
    return pointers
