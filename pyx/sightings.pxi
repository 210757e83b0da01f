# How often the drop-in has seen each untuned call, which decides whether the call is worth Python's attention.
#
# Planning a call and looking it up take most of a millisecond, which a size that never comes back can't repay. The
# native hook asks here without the GIL. Threads may race on a sighting, which at worst loses a count.

from libc.math cimport INFINITY
from libc.stdlib cimport calloc, free
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

cdef enum:
    WAYS = 4
    SIGHTINGS = 16384
    KEPT_WORDS = 112  # enough for a convolution's backward pass in three dimensions
    STEADY_STEPS = 3
    STEADY_CALLS = 10
    STEADY_EVERY = 8  # steps, for a signature that some steps lack
    MOST_CREDIT = 64

cdef double FIRST_WAKE_S = 0.05  # of the stock kernel's time, which makes the planning a small part of it

ctypedef struct Sighting:
    uint64_t hash
    long long calls, wake_calls, last_step, streak, calm_calls, calm_steps, marked_calls, timed_calls
    double seconds, wake_seconds, seen_at, marked_at
    bint planned
    int length

ctypedef struct Sighted:  # dropin/hook/plan.h declares it too
    Sighting* sighting
    double began
    bint wakes, is_new


cdef double monotonic() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return now.tv_sec + 1e-9 * now.tv_nsec


@cython.final
cdef class Sightings:
    """A table of fixed size, in which a new signature replaces the rival that was seen least."""

    cdef Sighting* table
    cdef int64_t* words  # each sighting's signature, so that its call can be planned later
    cdef double novel_at, stepped_at, credit, credited_at
    cdef long long novel_step, known_step
    cdef public long long step
    cdef public double paused_s  # spent in searches, which is no part of the job's time
    cdef public double calm_s  # how long no new signature must have come before a job without steps counts as steady
    cdef public double credit_a_second  # how many first sights are looked up while most have no record
    cdef public double next_turn  # from this time on, a queued search wants a call to wake Python
    cdef public bint wakes_on_new, wakes_always

    def __cinit__(self):
        # The pages of both are touched only when they are used.
        self.table = <Sighting*>calloc(SIGHTINGS, sizeof(Sighting))
        self.words = <int64_t*>calloc(SIGHTINGS * KEPT_WORDS, sizeof(int64_t))
        if self.table == NULL or self.words == NULL:
            raise MemoryError
        self.calm_s, self.credit_a_second = 1.0, 2  # the latter costs a job about 0.3%
        self.clear()

    def clear(self):
        if self.novel_at:
            memset(self.table, 0, SIGHTINGS * sizeof(Sighting))
        self.credit, self.credited_at, self.next_turn = MOST_CREDIT // 4, monotonic(), INFINITY
        self.step = self.novel_step = self.known_step = 0
        self.paused_s = self.novel_at = self.stepped_at = 0

    def __dealloc__(self):
        free(self.table)
        free(self.words)

    @property
    def step_address(self):
        return <uintptr_t>&self.step

    def forgive(self):
        """Look up first sights again, as at the start."""
        self.credit = MOST_CREDIT

    @staticmethod
    def functions():
        """The addresses that the hook calls."""
        return [<uintptr_t><void*>sight, <uintptr_t><void*>note_stock_call, <uintptr_t><void*>count_call]

    def sight(self, bytes signature, bint has_route):
        """As the hook does: returns a token for `note_stock_call` and `recurrence`, and whether to attend."""
        cdef Sighted sighted = sight(self, <const int64_t*><char*>signature, len(signature) // 8, has_route)
        return sighted.sighting - self.table, sighted.wakes

    def token_at(self, uintptr_t address):
        return <Sighting*>address - self.table

    def note_stock_call(self, Py_ssize_t token, double began, Counters counters, int problems):
        note_stock_call(Sighted(&self.table[token], began, False, False), 0, counters, problems)

    def note_planned(self, Py_ssize_t token):
        self.table[token].planned = True

    def note_lookup(self, bint stored):
        """While over a third of new signatures have a stored winner, each is looked up at first sight."""
        self.credit = min(self.credit + 2, MOST_CREDIT) if stored else max(self.credit - 1, 0)

    def recurrence(self, Py_ssize_t token):
        """Its calls, the stock kernel's time for one, and if it is steady its calls a second, else 0."""
        cdef Sighting* seen = &self.table[token]
        cdef double now = monotonic() - self.paused_s, rate = 0
        if seen.streak >= STEADY_STEPS and now > seen.marked_at:
            rate = (seen.calls - seen.marked_calls) / (now - seen.marked_at)
        elif self.is_steady(seen, now) and now > self.novel_at:
            rate = seen.calm_calls / (now - self.novel_at)
        return seen.calls, seen.seconds / max(seen.timed_calls, 1), rate

    def unplanned(self):
        """The calls, token and signature of each that Python has never seen."""
        cdef Sighting* seen
        cdef Py_ssize_t token
        found = []
        for token in range(SIGHTINGS):
            seen = &self.table[token]
            if seen.length and not seen.planned:
                words = PyBytes_FromStringAndSize(<char*>(self.words + token * KEPT_WORDS), 8 * seen.length)
                found.append((seen.calls, token, words))
        return found

    cdef bint is_steady(self, const Sighting* seen, double now) noexcept nogil:
        """It comes up in every step. Or nothing is new any more, and it comes up in many steps, or outside steps."""
        cdef bint is_calm = seen.calm_calls >= STEADY_CALLS and now >= self.novel_at + self.calm_s
        cdef bint is_common = seen.calm_steps > max((self.step - self.novel_step) // STEADY_EVERY, STEADY_STEPS)
        return seen.streak >= STEADY_STEPS or (is_calm and (is_common or now >= self.stepped_at + self.calm_s))

    cdef Sighting* find(self, uint64_t hash) noexcept nogil:
        cdef Sighting* rivals = &self.table[hash % (SIGHTINGS // WAYS) * WAYS]
        cdef Sighting* least = rivals
        cdef int way
        for way in range(WAYS):
            if rivals[way].hash == hash:
                return &rivals[way]
            if rivals[way].calls < least.calls:
                least = &rivals[way]
        # Its rivals age, so that signatures which were once common don't keep their places for ever.
        for way in range(WAYS):
            if least.calls and rivals[way].seen_at < least.seen_at - 60:
                least = &rivals[way]
        return least


cdef Sighted sight(Sightings all, const int64_t* words, int length, bint has_route) noexcept nogil:
    cdef uint64_t hash = hash_of(words, length, 0)
    cdef Sighting* seen = all.find(hash)
    cdef double began = monotonic(), now = began - all.paused_s
    cdef bint wakes = all.wakes_always
    if seen.hash != hash:
        memset(seen, 0, sizeof(Sighting))
        seen.hash, seen.last_step, seen.streak, seen.wake_seconds, all.novel_at = hash, all.step, 1, FIRST_WAKE_S, now
        all.novel_step = all.step
        if length <= KEPT_WORDS:
            memcpy(all.words + (seen - all.table) * KEPT_WORDS, words, 8 * length)
            seen.length = length
        all.credit = min(all.credit + all.credit_a_second * (began - all.credited_at), <double>MOST_CREDIT)
        all.credited_at = began
        wakes |= all.credit >= 1
    seen.calls += 1
    if all.known_step != all.step:
        all.known_step, all.stepped_at = all.step, now
    if seen.seen_at < all.novel_at:
        seen.calm_calls = seen.calm_steps = 0
    seen.calm_calls += 1
    if seen.last_step != all.step:
        seen.streak = seen.streak + 1 if seen.last_step == all.step - 1 else 1
        seen.last_step, seen.calm_steps = all.step, seen.calm_steps + 1
        if seen.streak == STEADY_STEPS - 1:  # its rate is measured from here, which leaves out the slow first step
            seen.marked_calls, seen.marked_at = seen.calls, now
    seen.seen_at = now
    if seen.seconds >= seen.wake_seconds or (seen.calls >= seen.wake_calls and all.is_steady(seen, now)):
        seen.wake_seconds, wakes = max(2 * seen.seconds, FIRST_WAKE_S), True
        seen.wake_calls = 2 * seen.calls if all.is_steady(seen, now) else 0
    # One that was planned and has no route has lost it to a change of settings, and may well have a winner.
    wakes |= began >= all.next_turn if has_route else seen.planned or all.wakes_on_new
    return Sighted(seen, began, wakes, seen.calls == 1)


cdef void note_stock_call(Sighted sighted, double least_s, Counters counters, int problems) noexcept nogil:
    """After the stock kernel has run. `problems` are those that nobody has counted, as the call has no route."""
    if sighted.sighting.calls > 1:  # the first call's time is mostly the vendor's planning
        sighted.sighting.seconds += max(monotonic() - sighted.began, least_s)
        sighted.sighting.timed_calls += 1
    atomic_add(&counters.hits if sighted.sighting.calls > 1 else &counters.misses, problems)
