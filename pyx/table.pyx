# cython: binding=False, always_allow_keywords=False, boundscheck=False, wraparound=False
"""The plan table: the whole of a cached call, from tensors to launch."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from native_run cimport Arguments, Runner, counted, runner_of, start

include "tensor_views.pxi"
include "signature.pxi"
include "torch_call.pxi"

cdef enum:
    MOST_TENSORS = 10
    WORKSPACE_ALIGNMENT = 256
    RECENT_ROUTES = 4096

cdef long long clock = 0


@cython.final
cdef class Counters:
    """One group's calls since the process began."""

    cdef public long long hits, misses, tuned
    cdef public double saved_us


@cython.final
cdef class Running:
    """A candidate that is ready to run. `run` is None for the framework's own kernel."""

    cdef readonly str name
    cdef readonly object run
    cdef readonly size_t workspace
    cdef readonly bint tuned
    cdef readonly double saved_us
    cdef Runner runner

    def __init__(self, name, run, workspace=0, tuned=False, saved_us=0.0):
        self.name, self.run, self.workspace, self.tuned, self.saved_us = name, run, workspace, tuned, saved_us
        self.runner = runner_of(run)


cdef class Slot:
    """What runs for one problem. Raising `version` sends its next call through Python."""

    cdef public Running running
    cdef public Counters counters
    cdef public long long version, last_used

    def count(self, Running running, bint hit):
        self.note(running, hit)

    @cython.final
    cdef void note(self, Running running, bint hit) noexcept:
        global clock
        clock += 1
        self.last_used = clock
        self.counters.hits += hit
        self.counters.misses += not hit
        self.counters.tuned += running.tuned
        self.counters.saved_us += running.saved_us


@cython.final
cdef class Binding:
    """Where one of a plan's pointers comes from: the caller's tensor, a new one, or a dense copy of the caller's."""

    cdef int source
    cdef object allocate, copy
    cdef bint reads, writes

    def __init__(self, source=-1, allocate=None, copy=None, reads=False, writes=False):
        self.source, self.allocate, self.copy, self.reads, self.writes = source, allocate, copy, reads, writes


cdef class Route:
    """How calls of one signature run. A subclass supplies the slow paths; with no bindings, calls are declined."""

    cdef public Slot slot
    cdef public long long version, epoch
    cdef public tuple bindings
    cdef public object current_stream, is_capturing, allocate_workspace, memory_errors, wrap
    cdef public Spare spare
    cdef object planner
    cdef bytes signature


@cython.final
cdef class Table:
    cdef dict routes, readers
    cdef list recent  # by their signature's hash, and quicker to ask than `routes`
    cdef object make_reader
    cdef public long long epoch  # raising it sends every route's next call through Python
    cdef public Py_ssize_t capacity

    def __init__(self, make_reader, capacity):
        self.readers, self.make_reader, self.capacity = {}, make_reader, capacity
        self.clear()

    def clear(self):
        self.epoch += 1
        self.routes, self.recent = {}, [None] * RECENT_ROUTES

    cpdef Reader reader(self, tensor):
        reader = self.readers.get(type(tensor))
        if reader is None:
            reader = self.readers[type(tensor)] = self.make_reader(tensor)
        return <Reader>reader

    def call(self, planner, tuple tensors, tuple options, scalars, workspace=None):
        """Run the call, and return its results, or None if it is the framework's to run.

        `planner(tensors, options)` makes the route the first time, and raises for bad arguments.
        """
        return self.run(planner, tensors, options, scalars, workspace, may_be_negated=True)

    cdef run(self, planner, tuple tensors, tuple options, scalars, workspace, bint may_be_negated):
        cdef View views[MOST_TENSORS]
        cdef Signature signature
        cdef Route route
        try:
            self.read_all(tensors, views, &signature, may_be_negated)
            for option in options:
                sign_value(&signature, option)
        except Exception:
            signature.length = 0  # the planner will say what is wrong, if anything is
        if signature.length:
            route = <Route>self.recent[hash_of(&signature, planner) % RECENT_ROUTES]
            if route is None or route.planner is not planner or not is_same(&signature, route.signature):
                route = self.find_route(planner, tensors, options, &signature)
        else:
            route = planner(tensors, options)
            if route.bindings is not None:
                self.read_all(tensors, views, &signature, may_be_negated)
        return None if route.bindings is None else self.follow(route, tensors, views, scalars, workspace)

    cdef Route find_route(self, planner, tuple tensors, tuple options, const Signature* signature):
        cdef bytes packed = PyBytes_FromStringAndSize(<char*>signature.words, 8 * signature.length)
        routes, recent = self.routes, self.recent
        cdef Route route = routes.get((planner, packed))
        if route is None:
            route = planner(tensors, options)
            route.planner, route.signature = planner, packed
            if len(routes) >= self.capacity:
                routes.clear()
            routes[planner, packed] = route
        recent[hash_of(signature, planner) % RECENT_ROUTES] = route
        return route

    cdef int read_all(self, tuple tensors, View* views, Signature* signature, bint may_be_negated) except -1:
        if len(tensors) > MOST_TENSORS:
            raise ValueError(f"a call has at most {MOST_TENSORS} tensors")
        signature.length = 0
        for index in range(len(tensors)):
            tensor = tensors[index]
            if tensor is None:
                reserve(signature, 1)[0] = 0
            else:
                self.reader(tensor).read(tensor, &views[index], may_be_negated)
                sign_tensor(signature, tensor, &views[index])
        return 0

    cdef uintptr_t address(self, tensor) except? 0:
        cdef View view
        self.reader(tensor).read(tensor, &view, False)
        return view.address

    cdef follow(self, Route route, tuple tensors, View* views, scalars, workspace):
        cdef Running running
        cdef Arguments arguments
        cdef bint hit = True, capturing = False
        cdef Spare spare = None
        refuse_overlaps(route, tensors, views)
        arguments.workspace, arguments.stream = 0, 0 if route.current_stream is None else route.current_stream()
        if arguments.stream != 0 and route.is_capturing(arguments.stream):
            capturing = True
            route.note_capture(arguments.stream)
        if route.slot is None or route.version != route.slot.version or route.epoch != self.epoch:
            running, hit = route.resolve(tensors)
        else:
            running = route.slot.running

        if workspace is not None:
            arguments.workspace = route.checked_workspace(workspace, running, tensors)
        elif running.workspace and arguments.stream == 0 and route.spare and route.spare.take(running.workspace):
            spare, arguments.workspace = route.spare, route.spare.address
        else:
            while workspace is None and running.workspace:
                try:
                    workspace = route.allocate_workspace(running.workspace + WORKSPACE_ALIGNMENT)
                    arguments.workspace = aligned(self.address(workspace))
                except route.memory_errors:
                    running = route.with_less_workspace(running)

        try:
            if route.slot is not None:
                route.slot.note(running, hit)
            if running.run is None:
                return None
            held = self.bind(route, tensors, views, &arguments)
            start(&running.runner, &arguments, scalars)
        finally:
            if spare is not None:
                spare.taken = False
        if capturing:
            route.keep_for_graph(running, workspace, [*tensors, *held])
        return results_of(route, tensors, held)

    cdef list bind(self, Route route, tuple tensors, const View* views, Arguments* arguments):
        """Set the plan's pointers, and return the tensors that were made for them."""
        cdef Binding binding
        arguments.count = counted(len(route.bindings))
        held = [None] * arguments.count
        for slot in range(arguments.count):
            binding = <Binding>route.bindings[slot]
            if binding.allocate is None:
                arguments.pointers[slot] = 0 if binding.source < 0 else views[binding.source].address
                continue
            held[slot] = tensor = binding.allocate()
            if binding.reads:
                binding.copy(tensor, tensors[binding.source])
            arguments.pointers[slot] = self.address(tensor)
        return held


cdef inline uintptr_t aligned(uintptr_t address) noexcept:
    return (address + WORKSPACE_ALIGNMENT - 1) & ~<uintptr_t>(WORKSPACE_ALIGNMENT - 1)


cdef int refuse_overlaps(Route route, tuple tensors, const View* views) except -1:
    cdef Binding binding
    for binding in route.bindings:
        if binding.writes and binding.source >= 0:
            for index in range(len(tensors)):
                if index != binding.source and tensors[index] is not None:
                    if extents_meet(&views[index], &views[binding.source]):
                        route.refuse_overlap(tensors, binding.source, index)
    return 0


cdef results_of(Route route, tuple tensors, list held):
    cdef Binding binding
    results = []
    for slot in range(len(held)):
        binding = <Binding>route.bindings[slot]
        if not binding.writes:
            continue
        if binding.source < 0:
            results.append(held[slot] if route.wrap is None else route.wrap(held[slot]))
            continue
        if binding.allocate is not None:
            binding.copy(tensors[binding.source], held[slot])
        if not binding.reads:
            results.append(tensors[binding.source])
    return results[0] if len(results) == 1 else tuple(results)
