# Loops of our own on the OpenMP threads that oneDNN uses, reached through addresses so that nothing links to OpenMP.

from libc.stdint cimport uintptr_t

# Does the items from start to stop, which are one share of a job.
ctypedef void (*Work)(const void *job, Py_ssize_t share, Py_ssize_t start, Py_ssize_t stop) noexcept nogil
ctypedef void (*Parallel)(void (*)(void *) noexcept nogil, void *, unsigned, unsigned) noexcept nogil
ctypedef int (*Count)() noexcept nogil

cdef enum:
    LEAST_SHARE = 16384  # elements that are worth waking a thread for

cdef struct Team:
    Parallel parallel
    Count rank, size
    Py_ssize_t shares

cdef struct Assignment:
    const Team *team
    Work work
    const void *job
    Py_ssize_t items


cdef inline Team make_team(openmp, Py_ssize_t threads, Py_ssize_t elements) except *:
    if not openmp:
        return Team(NULL, NULL, NULL, 1)
    return Team(
        <Parallel><uintptr_t>openmp[0], <Count><uintptr_t>openmp[1], <Count><uintptr_t>openmp[2],
        min(threads, 1 + elements // LEAST_SHARE))


cdef inline void take_shares(void *data) noexcept nogil:
    cdef const Assignment *given = <Assignment *>data
    cdef size_t share = given.team.rank(), shares = given.team.shares, items = given.items
    while share < shares:
        given.work(given.job, share, items * share // shares, items * (share + 1) // shares)
        share += given.team.size()


cdef inline void share_out(const Team *team, Work work, const void *job, Py_ssize_t items) noexcept nogil:
    cdef Assignment assignment = Assignment(team, work, job, items)
    if team.shares == 1:
        work(job, 0, 0, items)
    else:
        # The whole team, since OpenMP ends the threads that a smaller one leaves out.
        team.parallel(take_shares, &assignment, 0, 0)
