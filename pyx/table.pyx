# cython: binding=False, always_allow_keywords=False, boundscheck=False, wraparound=False
"""The plan table: the whole of a cached call, from tensors to launch."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from native_run cimport Arguments, counted, start

include "tensor_views.pxi"
include "signature.pxi"
include "slots.pxi"
include "sightings.pxi"
include "torch_allocator.pxi"

cdef enum:
    MOST_TENSORS = 12
    WORKSPACE_ALIGNMENT = 256
    RECENT_ROUTES = 4096


@cython.final
cdef class Binding:
    """Where one of a plan's pointers comes from: the caller's tensor, a new one, or a dense copy of the caller's."""

    cdef int source
    cdef object allocate, copy, mark_changed
    cdef bint reads, writes

    def __init__(self, source=-1, allocate=None, copy=None, reads=False, writes=False, mark_changed=None):
        self.source, self.allocate, self.copy, self.reads, self.writes = source, allocate, copy, reads, writes
        self.mark_changed = mark_changed


cdef class Route:
    """How calls of one signature run. A subclass supplies the slow paths."""

    cdef public Slot slot
    cdef public long long version, epoch
    cdef public tuple bindings
    cdef public object current_stream, is_capturing, allocate_workspace, memory_errors, wrap
    cdef object planner
    cdef bytes signature


@cython.final
cdef class Table:
    cdef readonly dict routes
    cdef dict readers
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

    @property
    def epoch_address(self):
        return <uintptr_t>&self.epoch

    def remember(self, key, route):
        if len(self.routes) >= self.capacity:
            self.routes.clear()
        self.routes[key] = route

    def call(self, planner, tuple tensors, tuple options, scalars, workspace=None):
        """Run a direct operator's call. `planner(tensors, options)` makes the route, and raises for bad arguments."""
        cdef View views[MOST_TENSORS]
        cdef Signature signature
        cdef Route route
        try:
            self.read_all(tensors, views, &signature)
            reserve(&signature, 1)[0] = self.reader(tensors[0]).repeatability()
            for option in options:
                sign_value(&signature, option)
        except Exception:
            signature.length = 0  # the planner will say what is wrong, if anything is
        if signature.length:
            route = <Route>self.recent[recent_place(&signature, planner)]
            if route is None or route.planner is not planner or not is_same(&signature, route.signature):
                route = self.find_route(planner, tensors, options, &signature)
        else:
            route = planner(tensors, options)
            self.read_all(tensors, views, &signature)
        return self.follow(route, tensors, views, scalars, workspace)

    def sign(self, int64_t header, tuple arguments, tensor_type):
        """The signature of a call from PyTorch's dispatcher, which has carried out any pending negation."""
        cdef View view
        cdef Signature signature
        signature.length, signature.words[0] = 1, header
        for argument in arguments:
            if isinstance(argument, tensor_type):
                self.reader(argument).read_given(argument, &view, False)
                sign_tensor(&signature, argument, &view)
            else:
                sign_value(&signature, argument)
        return PyBytes_FromStringAndSize(<char*>signature.words, 8 * signature.length)

    def run(self, Route route, tuple tensors, scalars):
        """Follow a route with tensors that `sign` has passed. None means that the stock kernel is to run."""
        cdef View views[MOST_TENSORS]
        for index in range(counted(len(tensors))):
            if tensors[index] is not None:
                self.reader(tensors[index]).read(tensors[index], &views[index], False)
        return self.follow(route, tensors, views, scalars, None)

    cdef Route find_route(self, planner, tuple tensors, tuple options, const Signature* signature):
        cdef bytes packed = PyBytes_FromStringAndSize(<char*>signature.words, 8 * signature.length)
        cdef Route route = self.routes.get((planner, packed))
        cdef list recent = self.recent
        if route is None:
            route = planner(tensors, options)
            route.planner, route.signature = planner, packed
            if recent is self.recent:  # else the table was cleared meanwhile, and the route may be out of date
                self.remember((planner, packed), route)
        recent[recent_place(signature, planner)] = route
        return route

    cdef int read_all(self, tuple tensors, View* views, Signature* signature) except -1:
        if len(tensors) > MOST_TENSORS:
            raise ValueError(f"a call has at most {MOST_TENSORS} tensors")
        signature.length = 0
        for index in range(len(tensors)):
            tensor = tensors[index]
            if tensor is None:
                reserve(signature, 1)[0] = NONE
            else:
                self.reader(tensor).read_given(tensor, &views[index], True)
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
        else:
            while workspace is None and running.workspace:
                try:
                    workspace = route.allocate_workspace(running.workspace + WORKSPACE_ALIGNMENT)
                    arguments.workspace = aligned(self.address(workspace))
                except route.memory_errors:
                    running = route.with_less_workspace(running)

        if route.slot is not None:
            route.slot.count(running, hit)
        if running.run is None:
            return None
        held = self.bind(route, tensors, views, &arguments)
        start(running.runner, &arguments, scalars)
        if capturing:
            route.keep_for_graph(running, workspace, [*tensors, *held])
        return results_of(route, tensors, held)

    cdef list bind(self, Route route, tuple tensors, const View* views, Arguments* arguments):
        """Set the plan's pointers, and return the tensors that were made for them."""
        cdef Binding binding
        arguments.pointer_count = counted(len(route.bindings))
        held = [None] * arguments.pointer_count
        for slot in range(arguments.pointer_count):
            binding = <Binding>route.bindings[slot]
            if binding.allocate is None:
                arguments.pointers[slot] = 0 if binding.source < 0 else views[binding.source].address
                continue
            held[slot] = tensor = binding.allocate()
            if binding.reads:
                binding.copy(tensor, tensors[binding.source])
            arguments.pointers[slot] = self.address(tensor)
        return held


cdef inline Py_ssize_t recent_place(const Signature* signature, planner) noexcept:
    return hash_of(signature.words, signature.length, <uint64_t><void*>planner) % RECENT_ROUTES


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
        if binding.mark_changed is not None:
            binding.mark_changed(tensors[binding.source])
        if not binding.reads:
            results.append(tensors[binding.source])
    return results[0] if len(results) == 1 else tuple(results)
