# Makes a device's context current around a vendor call, and leaves the caller's thread as it was.

from cuda_abi cimport cuCtxGetCurrent_t, cuCtxSetCurrent_t


ctypedef struct ContextSwitch:
    void* context
    cuCtxGetCurrent_t get_current
    cuCtxSetCurrent_t set_current


cdef inline void* enter(const ContextSwitch* switch) noexcept nogil:
    cdef void* previous = NULL
    switch.get_current(&previous)
    if previous != switch.context:
        switch.set_current(switch.context)
    return previous


cdef inline void leave(const ContextSwitch* switch, void* previous) noexcept nogil:
    if previous != switch.context:
        switch.set_current(previous)
