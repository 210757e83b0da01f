# What runs for each problem, and the counts of its calls. The native hook counts without the GIL.

from cpython.object cimport PyObject
from native_run cimport Runner, runner_of

from autotuned._native.sequence import native

cdef extern from *:
    """#define atomic_add(counter, amount) __atomic_add_fetch(counter, amount, __ATOMIC_RELAXED)"""
    long long atomic_add(long long* counter, long long amount) noexcept nogil

cdef long long calls_so_far = 0


@cython.final
cdef class Counters:
    """One group's calls since the process began."""

    cdef public long long hits, misses, tuned, saved_ns


@cython.final
cdef class Running:
    """A candidate that is ready to run. `run` is None for the stock kernel."""

    cdef readonly str name
    cdef readonly object run, plan
    cdef readonly size_t workspace
    cdef readonly bint tuned
    cdef long long saved_ns
    cdef Runner runner

    def __init__(self, name, run, workspace=0, tuned=False, saved_us=0.0):
        self.name, self.run, self.workspace, self.tuned = name, run, workspace, tuned
        self.saved_ns = round(1000 * saved_us)
        if run is not None:
            self.plan = native(run)
            self.runner = runner_of(self.plan)


@cython.no_gc_clear
cdef class Slot:
    """What runs for one problem. Raising `version` sends its next call through Python."""

    cdef public Running running
    cdef public Counters counters
    cdef public long long version, last_used, calls

    @property
    def version_address(self):
        return <uintptr_t>&self.version

    cpdef void count(self, Running running, bint hit) noexcept:
        count_call(self, running, hit)


cdef void count_call(Slot slot, Running running, bint hit) noexcept nogil:
    slot.last_used = atomic_add(&calls_so_far, 1)
    atomic_add(&slot.calls, 1)
    atomic_add(&slot.counters.hits if hit else &slot.counters.misses, 1)
    if running.tuned:
        atomic_add(&slot.counters.tuned, 1)
        atomic_add(&slot.counters.saved_ns, running.saved_ns)
