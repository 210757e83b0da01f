# cython: binding=False
"""cuBLASLt: descriptors, algorithms, and their execution. Attributes travel as bytes, which the caller packs."""

from libc.stdint cimport uint64_t, uintptr_t
from libc.string cimport memset

cimport cublaslt_abi as lt
from cpython.pythread cimport (
    WAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_release_lock, PyThread_type_lock
)
from current_context cimport ContextSwitch, enter, leave

from autotuned.devices.cuda.cublaslt import abi
from autotuned.base.errors import BackendError, OutOfMemory

include "native_plan.pxi"

cdef enum:
    MOST_SUGGESTIONS = 64
    OUT = 2
    BIAS = 3
    LEAST_ALIGNED_ADDRESS = 16


cdef void* find(library, str symbol) except NULL:
    return <void*><uintptr_t>library.address(symbol)


def version(library):
    return (<lt.cublasLtGetVersion_t>find(library, "cublasLtGetVersion"))()


cdef class Api:
    """The library on one device. Its handle lasts as long as the process."""

    cdef object library
    cdef dict addresses
    cdef ContextSwitch switch
    cdef void* handle
    # A launch writes its bias into a descriptor that other threads use too.
    cdef PyThread_type_lock lock

    def __init__(self, library, context):
        self.library, self.addresses = library, {}
        self.switch = (<ContextSwitch*><uintptr_t>context.switch_address)[0]
        self.lock = PyThread_allocate_lock()
        create = <lt.cublasLtCreate_t>self.find("cublasLtCreate")
        with nogil:
            previous = enter(&self.switch)
            status = create(&self.handle)
            leave(&self.switch, previous)
        self.check(status, "cublasLtCreate")

    cdef void* find(self, str symbol) except NULL:
        if symbol not in self.addresses:
            self.addresses[symbol] = self.library.address(symbol)
        return <void*><uintptr_t>self.addresses[symbol]

    cdef int check(self, int status, str action) except -1:
        if status == 0:
            return 0
        name = (<lt.cublasLtGetStatusName_t>self.find("cublasLtGetStatusName"))(status)
        kind = OutOfMemory if status == abi.CUBLAS_STATUS_ALLOC_FAILED else BackendError
        raise kind(f"{action} failed with {name.decode()}")

    def algorithm(self, int compute_type, int scale_type, int data, int number):
        """With its default settings."""
        cdef Algorithm algorithm = Algorithm(self)
        init = <lt.cublasLtMatmulAlgoInit_t>self.find("cublasLtMatmulAlgoInit")
        with nogil:
            previous = enter(&self.switch)
            status = init(self.handle, compute_type, scale_type, data, data, data, data, number, &algorithm.value)
            leave(&self.switch, previous)
        self.check(status, "cublasLtMatmulAlgoInit")
        return algorithm


cdef class Algorithm:
    cdef Api api
    cdef lt.cublasLtMatmulAlgo_t value

    def __init__(self, Api api):
        self.api = api

    def get(self, int name, size_t size):
        cdef char value[8]
        cdef size_t written = 0
        size = min(size, sizeof(value))
        get = <lt.cublasLtMatmulAlgoConfigGetAttribute_t>self.api.find("cublasLtMatmulAlgoConfigGetAttribute")
        self.api.check(get(&self.value, name, value, size, &written), f"reading an algorithm's attribute {name}")
        return value[:size]

    def set(self, int name, bytes value):
        write = <lt.cublasLtMatmulAlgoConfigSetAttribute_t>self.api.find("cublasLtMatmulAlgoConfigSetAttribute")
        self.api.check(write(&self.value, name, <char*>value, len(value)), f"setting an algorithm's attribute {name}")


cdef class Descriptor:
    """Host memory alone. The functions of all three kinds have the same signatures."""

    cdef Api api
    cdef void* pointer
    cdef lt.cublasLtMatmulDescSetAttribute_t set_attribute
    cdef lt.cublasLtMatmulDescDestroy_t destroy

    cdef void* prepare(self, Api api, str kind) except NULL:
        """Returns the function that creates one."""
        self.api = api
        self.set_attribute = <lt.cublasLtMatmulDescSetAttribute_t>api.find(f"{kind}SetAttribute")
        self.destroy = <lt.cublasLtMatmulDescDestroy_t>api.find(f"{kind}Destroy")
        return api.find(f"{kind}Create")

    def __dealloc__(self):
        if self.pointer != NULL:
            self.destroy(self.pointer)

    def set(self, int name, bytes value):
        self.api.check(self.set_attribute(self.pointer, name, <char*>value, len(value)), f"setting attribute {name}")


cdef class Layout(Descriptor):
    """A dense matrix, column by column."""

    def __init__(self, Api api, int data_type, uint64_t rows, uint64_t columns):
        create = <lt.cublasLtMatrixLayoutCreate_t>self.prepare(api, "cublasLtMatrixLayout")
        api.check(create(&self.pointer, data_type, rows, columns, rows), "cublasLtMatrixLayoutCreate")


cdef class Preference(Descriptor):
    def __init__(self, Api api):
        create = <lt.cublasLtMatmulPreferenceCreate_t>self.prepare(api, "cublasLtMatmulPreference")
        api.check(create(&self.pointer), "cublasLtMatmulPreferenceCreate")


cdef class Operation(Descriptor):
    cdef Layout left, right, result
    cdef bint doubles, has_bias

    def __init__(self, Api api, int compute_type, int scale_type, layouts):
        self.left, self.right, self.result = layouts
        self.doubles = scale_type == abi.CUDA_R_64F
        create = <lt.cublasLtMatmulDescCreate_t>self.prepare(api, "cublasLtMatmulDesc")
        api.check(create(&self.pointer, compute_type, scale_type), "cublasLtMatmulDescCreate")

    def expect_bias(self):
        """Until a launch gives the real address, algorithms are judged by one that is aligned no better."""
        self.has_bias = True
        self.api.check(self.set_bias(<void*><uintptr_t>LEAST_ALIGNED_ADDRESS), "setting the bias")

    cdef int set_bias(self, void* bias) noexcept nogil:
        return self.set_attribute(self.pointer, lt.CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias, sizeof(bias))

    def suggested(self, Preference preference, int most):
        cdef lt.cublasLtMatmulHeuristicResult_t results[MOST_SUGGESTIONS]
        cdef int count = 0
        cdef Algorithm algorithm
        memset(results, 0, sizeof(results))
        suggest = <lt.cublasLtMatmulAlgoGetHeuristic_t>self.api.find("cublasLtMatmulAlgoGetHeuristic")
        with nogil:
            previous = enter(&self.api.switch)
            status = suggest(
                self.api.handle, self.pointer, self.left.pointer, self.right.pointer, self.result.pointer,
                self.result.pointer, preference.pointer, min(most, <int>MOST_SUGGESTIONS), results, &count
            )
            leave(&self.api.switch, previous)
        if status in (lt.CUBLAS_STATUS_NOT_SUPPORTED, lt.CUBLAS_STATUS_INVALID_VALUE):
            return []
        self.api.check(status, "cublasLtMatmulAlgoGetHeuristic")
        algorithms = []
        for index in range(count):
            if results[index].state == 0:
                algorithm = Algorithm(self.api)
                algorithm.value = results[index].algo
                algorithms.append(algorithm)
        return algorithms


cdef class Execution(NativePlan):
    """An operation, an algorithm that supports it, and the slots of its two factors among a plan's pointers."""

    cdef Operation operation
    cdef lt.cublasLtMatmulAlgo_t algorithm
    cdef lt.cublasLtMatmul_t matmul
    cdef int left_slot, right_slot

    def __init__(self, Operation operation, Algorithm algorithm, int left_slot, int right_slot):
        cdef lt.cublasLtMatmulHeuristicResult_t result
        cdef Api api = operation.api
        self.operation, self.algorithm = operation, algorithm.value
        self.left_slot, self.right_slot = left_slot, right_slot
        self.matmul = <lt.cublasLtMatmul_t>api.find("cublasLtMatmul")
        memset(&result, 0, sizeof(result))
        check = <lt.cublasLtMatmulAlgoCheck_t>api.find("cublasLtMatmulAlgoCheck")
        with nogil:
            previous = enter(&api.switch)
            status = check(
                api.handle, operation.pointer, operation.left.pointer, operation.right.pointer,
                operation.result.pointer, operation.result.pointer, &self.algorithm, &result
            )
            leave(&api.switch, previous)
        api.check(status, "cublasLtMatmulAlgoCheck")
        self.workspace = result.workspaceSize

    cdef Outcome launch(self, const Arguments* given) noexcept nogil:
        return outcome_of(<PyObject*>self, self.multiply(self.operation, self.operation.api, given))

    def raise_for(self, int status):
        self.operation.api.check(status, "cublasLtMatmul")

    cdef int multiply(self, Operation operation, Api api, const Arguments* given) noexcept nogil:
        cdef uintptr_t left = given.pointers[self.left_slot], right = given.pointers[self.right_slot]
        cdef uintptr_t out = given.pointers[<int>OUT]
        cdef double wide_one = 1, zero = 0  # whose bits are a float's zero too
        cdef float narrow_one = 1
        cdef void* one = <void*>&wide_one if operation.doubles else <void*>&narrow_one
        previous = enter(&api.switch)
        PyThread_acquire_lock(api.lock, WAIT_LOCK)
        cdef int status = operation.set_bias(<void*>given.pointers[<int>BIAS]) if operation.has_bias else 0
        status = status or self.matmul(
            api.handle, operation.pointer, one, <void*>left, operation.left.pointer, <void*>right,
            operation.right.pointer, &zero, <void*>out, operation.result.pointer, <void*>out,
            operation.result.pointer, &self.algorithm, <void*>given.workspace if self.workspace else NULL,
            self.workspace, <void*>given.stream
        )
        PyThread_release_lock(api.lock)
        leave(&api.switch, previous)
        return status
