# What the plans that launch without Python have in common.

from libc.stdint cimport uintptr_t
from native_run cimport MOST_POINTERS, Arguments, counted


cdef class NativePlan:
    @property
    def native_run(self):
        return <uintptr_t><void*>self.run_with

    def run(self, pointers, uintptr_t workspace, uintptr_t stream, scalars):
        cdef Arguments arguments
        arguments.count, arguments.workspace, arguments.stream = counted(len(pointers)), workspace, stream
        for slot in range(MOST_POINTERS):
            arguments.pointers[slot] = pointers[slot] if slot < arguments.count else 0
        self.run_with(&arguments, scalars)

    cdef int run_with(self, const Arguments* arguments, scalars) except -1:
        raise NotImplementedError
