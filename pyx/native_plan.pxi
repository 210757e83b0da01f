# What the plans that launch without Python have in common.

from cpython.object cimport PyObject
from libc.stdint cimport uintptr_t
from native_run cimport MOST_POINTERS, Arguments, Launcher, Outcome, Runner, counted, outcome_of, start


cdef class NativePlan:
    """A subclass supplies `launch`, and `raise_for` if that can fail."""

    cdef readonly size_t workspace
    cdef readonly bint needs_python

    @property
    def launcher(self):
        return <uintptr_t><void*>self.launch

    def run(self, pointers, uintptr_t workspace, uintptr_t stream, scalars):
        cdef Arguments arguments
        arguments.pointer_count, arguments.workspace, arguments.stream = counted(len(pointers)), workspace, stream
        for slot in range(MOST_POINTERS):
            arguments.pointers[slot] = pointers[slot] if slot < arguments.pointer_count else 0
        start(Runner(<PyObject*>self, <Launcher><void*>self.launch), &arguments, scalars)

    def artifacts(self):
        return {}

    cdef Outcome launch(self, const Arguments* given) noexcept nogil:
        return outcome_of(<PyObject*>self, 0)
