# cython: binding=False
"""cuDNN's backend API: descriptors, and the execution of plans."""

from cpython.pythread cimport (
    WAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_release_lock, PyThread_type_lock
)
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memcmp, memcpy
from posix.unistd cimport getpid

cimport cudnn_abi as dnn
cimport cython
from current_context cimport ContextSwitch, enter, leave

from autotuned.devices.cuda.cudnn import abi
from autotuned.base.errors import BackendError, OutOfMemory

include "native_plan.pxi"

cdef enum:
    MOST_TENSORS = 16
    KEPT_PACKS = 32

ctypedef struct Pack:
    void* descriptor
    void* workspace
    void* data[MOST_TENSORS]


cdef void* find(library, str symbol) except NULL:
    return <void*><uintptr_t>library.address(symbol)


def version(library):
    return (<dnn.cudnnGetVersion_t>find(library, "cudnnGetVersion"))()


cdef class Api:
    """The library on one device. Its handles last as long as the process."""

    cdef ContextSwitch switch
    cdef int pid
    cdef dnn.cudnnGetErrorString_t error_string
    cdef dnn.cudnnCreate_t create
    cdef dnn.cudnnSetStream_t set_stream
    cdef dnn.cudnnBackendCreateDescriptor_t create_descriptor
    cdef dnn.cudnnBackendDestroyDescriptor_t destroy_descriptor
    cdef dnn.cudnnBackendFinalize_t finalize
    cdef dnn.cudnnBackendSetAttribute_t set_attribute
    cdef dnn.cudnnBackendGetAttribute_t get_attribute
    cdef dnn.cudnnBackendExecute_t execute
    # Neither handles nor plans are thread-safe, so all plans run on one handle, one launch at a time.
    cdef PyThread_type_lock lock
    cdef void* handle
    cdef void* stream

    def __init__(self, library, context):
        self.switch = (<ContextSwitch*><uintptr_t>context.switch_address)[0]
        self.pid = getpid()
        self.error_string = <dnn.cudnnGetErrorString_t>find(library, "cudnnGetErrorString")
        self.create = <dnn.cudnnCreate_t>find(library, "cudnnCreate")
        self.set_stream = <dnn.cudnnSetStream_t>find(library, "cudnnSetStream")
        self.create_descriptor = <dnn.cudnnBackendCreateDescriptor_t>find(library, "cudnnBackendCreateDescriptor")
        self.destroy_descriptor = <dnn.cudnnBackendDestroyDescriptor_t>find(library, "cudnnBackendDestroyDescriptor")
        self.finalize = <dnn.cudnnBackendFinalize_t>find(library, "cudnnBackendFinalize")
        self.set_attribute = <dnn.cudnnBackendSetAttribute_t>find(library, "cudnnBackendSetAttribute")
        self.get_attribute = <dnn.cudnnBackendGetAttribute_t>find(library, "cudnnBackendGetAttribute")
        self.execute = <dnn.cudnnBackendExecute_t>find(library, "cudnnBackendExecute")
        self.lock = PyThread_allocate_lock()
        self.handle = <void*><uintptr_t>self.create_handle()

    cdef int check(self, int status, str action) except -1:
        if status == 0:
            return 0
        kind = OutOfMemory if status == abi.CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED else BackendError
        raise kind(f"{action} failed with {self.error_string(status).decode()}")

    def create_handle(self):
        cdef void* handle = NULL
        with nogil:
            previous = enter(&self.switch)
            status = self.create(&handle)
            leave(&self.switch, previous)
        self.check(status, "cudnnCreate")
        return <uintptr_t>handle


cdef class Descriptor:
    """Attributes travel as raw arrays, which the caller packs. The device's context must be current."""

    cdef Api api
    cdef void* pointer
    cdef readonly list children  # what the attributes refer to, kept alive

    def __init__(self, Api api, int kind):
        self.api = api
        self.children = []
        api.check(api.create_descriptor(kind, &self.pointer), "creating a cuDNN descriptor")

    def __dealloc__(self):
        # A forked child must keep away from its parent's driver state.
        if self.pointer != NULL and self.api is not None and self.api.pid == getpid():
            previous = enter(&self.api.switch)
            self.api.destroy_descriptor(self.pointer)
            leave(&self.api.switch, previous)

    @property
    def address(self):
        return <uintptr_t>self.pointer

    def set(self, int name, int kind, int64_t count, const char* values):
        self.api.check(self.api.set_attribute(self.pointer, name, kind, count, values), f"setting attribute {name}")

    def get(self, int name, int kind, int64_t most, uintptr_t values):
        cdef int64_t count = 0
        with nogil:
            status = self.api.get_attribute(self.pointer, name, kind, most, &count, <void*>values)
        self.api.check(status, f"reading attribute {name}")
        return count

    def finalize(self):
        with nogil:
            status = self.api.finalize(self.pointer)
        self.api.check(status, "cudnnBackendFinalize")


@cython.no_gc_clear
cdef class Execution(NativePlan):
    """A finalized plan, and where each of its tensors comes from: a pointer's slot, or a scalar passed by value."""

    cdef Descriptor plan
    cdef int count, pointer_count
    cdef int64_t uids[MOST_TENSORS]
    cdef int sources[MOST_TENSORS]
    cdef bint doubles
    # Every step of a job has its tensors at the same addresses, and making a variant pack costs microseconds.
    cdef Pack packs[KEPT_PACKS]
    cdef int oldest

    def __init__(self, Descriptor plan, dict slots, dict scalars, bint doubles):
        self.plan, self.doubles = plan, doubles
        self.pointer_count, self.count = len(slots), len(slots) + len(scalars)
        if self.count > MOST_TENSORS:
            raise ValueError(f"a graph has at most {MOST_TENSORS} tensors")
        for index, (uid, source) in enumerate((slots | scalars).items()):
            self.uids[index], self.sources[index] = uid, source

    def __dealloc__(self):
        if self.plan is not None and self.plan.api is not None and self.plan.api.pid == getpid():
            previous = enter(&self.plan.api.switch)
            for index in range(KEPT_PACKS):
                drop(self.plan.api, &self.packs[index])
            leave(&self.plan.api.switch, previous)

    cdef Outcome launch(self, const Arguments* given) noexcept nogil:
        cdef void* data[MOST_TENSORS]
        cdef float narrow[MOST_TENSORS]
        cdef int index, status
        for index in range(self.pointer_count):
            data[index] = <void*>given.pointers[self.sources[index]]
        for index in range(self.pointer_count, self.count):
            narrow[index] = <float>given.scalars[self.sources[index]]
            data[index] = <void*>&given.scalars[self.sources[index]] if self.doubles else <void*>&narrow[index]
        previous = enter(&self.plan.api.switch)
        PyThread_acquire_lock(self.plan.api.lock, WAIT_LOCK)
        status = self.execute(self.plan.api, data, <void*>given.workspace, <void*>given.stream)
        PyThread_release_lock(self.plan.api.lock)
        leave(&self.plan.api.switch, previous)
        return outcome_of(<PyObject*>self, status)

    def raise_for(self, int status):
        self.plan.api.check(status, "cudnnBackendExecute")

    cdef int execute(self, Api api, void** data, void* workspace, void* stream) noexcept nogil:
        cdef Pack* pack
        cdef int index
        # Setting the stream costs driver calls, even when it is the same.
        cdef int status = 0 if stream == api.stream else api.set_stream(api.handle, stream)
        if status != 0:
            return status
        api.stream = stream
        for index in range(KEPT_PACKS):
            pack = &self.packs[index]
            if pack.descriptor and pack.workspace == workspace and not memcmp(pack.data, data, 8 * self.count):
                return api.execute(api.handle, self.plan.pointer, pack.descriptor)
        pack, self.oldest = &self.packs[self.oldest], (self.oldest + 1) % KEPT_PACKS
        drop(api, pack)
        pack.workspace = workspace
        memcpy(pack.data, data, 8 * self.count)
        status = api.create_descriptor(dnn.CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, &pack.descriptor)
        status = status or self.fill(api, pack) or api.execute(api.handle, self.plan.pointer, pack.descriptor)
        if status != 0:
            drop(api, pack)
        return status

    cdef int fill(self, Api api, Pack* pack) noexcept nogil:
        cdef void* made = pack.descriptor
        return (
            api.set_attribute(made, dnn.CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, dnn.CUDNN_TYPE_INT64, self.count, self.uids)
            or api.set_attribute(
                made, dnn.CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, dnn.CUDNN_TYPE_VOID_PTR, self.count, pack.data
            )
            or api.set_attribute(
                made, dnn.CUDNN_ATTR_VARIANT_PACK_WORKSPACE, dnn.CUDNN_TYPE_VOID_PTR, 1, &pack.workspace
            )
            or api.finalize(made)
        )


cdef void drop(Api api, Pack* pack) noexcept nogil:
    if pack.descriptor != NULL:
        api.destroy_descriptor(pack.descriptor)
        pack.descriptor = NULL
