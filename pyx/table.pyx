"""The plan table: the whole of a cached call, from tensors to launch."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize

include "tensor_views.pxi"
include "signature.pxi"

cdef enum:
    MOST_TENSORS = 10
    WORKSPACE_ALIGNMENT = 256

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

    def __init__(self, name, run, workspace=0, tuned=False, saved_us=0.0):
        self.name, self.run, self.workspace, self.tuned, self.saved_us = name, run, workspace, tuned, saved_us


cdef class Slot:
    """What runs for one problem. Raising `version` sends its next call through Python."""

    cdef public Running running
    cdef public Counters counters
    cdef public long long version, last_used

    cpdef count(self, Running running, bint hit):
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


@cython.final
cdef class Table:
    cdef dict routes, readers
    cdef object make_reader
    cdef public long long epoch  # raising it sends every route's next call through Python
    cdef public Py_ssize_t capacity

    def __init__(self, make_reader, capacity):
        self.routes, self.readers, self.make_reader, self.capacity = {}, {}, make_reader, capacity

    def clear(self):
        self.epoch += 1
        self.routes = {}

    cpdef Reader reader(self, tensor):
        reader = self.readers.get(type(tensor))
        if reader is None:
            reader = self.readers[type(tensor)] = self.make_reader(tensor)
        return <Reader>reader

    def call(self, planner, tuple tensors, tuple options, scalars, workspace=None):
        """Run the call, and return its results, or None if it is the framework's to run.

        `planner(tensors, options)` makes the route the first time, and raises for bad arguments.
        """
        cdef View views[MOST_TENSORS]
        cdef Signature signature
        cdef Route route
        signature.length = 0
        try:
            self.read_all(tensors, views, &signature)
            for option in options:
                sign_value(&signature, option)
            key = (planner, PyBytes_FromStringAndSize(<char*>signature.words, 8 * signature.length))
        except Exception:
            key = None  # the planner will say what is wrong, if anything is
        routes = self.routes
        route = routes.get(key)
        if route is None:
            route = planner(tensors, options)
            if key is not None:
                if len(routes) >= self.capacity:
                    routes.clear()
                routes[key] = route
            elif route.bindings is not None:
                signature.length = 0
                self.read_all(tensors, views, &signature)
        if route.bindings is None:
            return None
        return self.follow(route, tensors, views, scalars, workspace)

    cdef int read_all(self, tuple tensors, View* views, Signature* signature) except -1:
        if len(tensors) > MOST_TENSORS:
            raise ValueError(f"a call has at most {MOST_TENSORS} tensors")
        for index in range(len(tensors)):
            tensor = tensors[index]
            if tensor is None:
                reserve(signature, 1)[0] = 0
            else:
                self.reader(tensor).read(tensor, &views[index])
                sign_tensor(signature, tensor, &views[index])
        return 0

    cdef uintptr_t address(self, tensor) except? 0:
        cdef View view
        self.reader(tensor).read(tensor, &view)
        return view.address

    cdef follow(self, Route route, tuple tensors, View* views, scalars, workspace):
        cdef Binding binding
        cdef Running running
        cdef bint hit = True
        cdef uintptr_t scratch = 0
        for binding in route.bindings:
            if binding.writes and binding.source >= 0:
                for index in range(len(tensors)):
                    if index != binding.source and tensors[index] is not None:
                        if extents_meet(&views[index], &views[binding.source]):
                            route.refuse_overlap(tensors, binding.source, index)

        stream = 0 if route.current_stream is None else route.current_stream()
        capturing = stream != 0 and route.is_capturing(stream)
        if capturing:
            route.note_capture(stream)
        if route.slot is None or route.version != route.slot.version or route.epoch != self.epoch:
            running, hit = route.resolve(tensors)
        else:
            running = route.slot.running
        if workspace is not None:
            scratch = route.checked_workspace(workspace, running, tensors)
        while workspace is None and running.workspace:
            try:
                workspace = route.allocate_workspace(running.workspace + WORKSPACE_ALIGNMENT)
                scratch = (self.address(workspace) + WORKSPACE_ALIGNMENT - 1) & ~<uintptr_t>(WORKSPACE_ALIGNMENT - 1)
            except route.memory_errors:
                running = route.with_less_workspace(running)
        if route.slot is not None:
            route.slot.count(running, hit)
        if running.run is None:
            return None

        pointers, held, results = [], [], []
        for binding in route.bindings:
            given = tensors[binding.source] if binding.source >= 0 else None
            tensor = given
            if binding.allocate is not None:
                tensor = binding.allocate()
                if binding.reads:
                    binding.copy(tensor, given)
                pointers.append(self.address(tensor))
            else:
                pointers.append(views[binding.source].address if given is not None else 0)
            held.append(tensor)
        running.run(pointers, scratch, stream, scalars)
        if capturing:
            route.keep_for_graph(running, workspace, held)

        for index in range(len(held)):
            binding = route.bindings[index]
            if not binding.writes:
                continue
            if binding.source < 0:
                results.append(held[index] if route.wrap is None else route.wrap(held[index]))
                continue
            if binding.allocate is not None:
                binding.copy(tensors[binding.source], held[index])
            if not binding.reads:
                results.append(tensors[binding.source])
        return results[0] if len(results) == 1 else tuple(results)
