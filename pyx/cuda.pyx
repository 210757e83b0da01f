# cython: binding=False
"""The CUDA driver: devices, memory, events, and launches of our own kernels."""

from libc.stdint cimport uintptr_t

cimport cuda_abi as cu
from current_context cimport ContextSwitch, enter, leave

from autotuned.devices.cuda import abi
from autotuned.base.errors import BackendError, DeviceLost, OutOfMemory


cdef class Driver:
    cdef object library
    cdef dict addresses

    def __init__(self, library):
        self.library = library
        self.addresses = {}
        self.check((<cu.cuInit_t>self.find("cuInit"))(0), "cuInit")

    cdef void* find(self, str symbol) except NULL:
        if symbol not in self.addresses:
            self.addresses[symbol] = self.library.address(symbol)
        return <void*><uintptr_t>self.addresses[symbol]

    cdef int check(self, int status, str action) except -1:
        cdef const char* name = "an unknown error"
        if status == 0:
            return 0
        (<cu.cuGetErrorName_t>self.find("cuGetErrorName"))(status, &name)
        kind = OutOfMemory if status == abi.CUDA_ERROR_OUT_OF_MEMORY else BackendError
        if status in abi.STICKY_ERRORS:
            kind = DeviceLost
        raise kind(f"{action} failed with {name.decode() if name else status}")

    def version(self):
        cdef int version = 0
        self.check((<cu.cuDriverGetVersion_t>self.find("cuDriverGetVersion"))(&version), "cuDriverGetVersion")
        return version

    def device_count(self):
        cdef int count = 0
        self.check((<cu.cuDeviceGetCount_t>self.find("cuDeviceGetCount"))(&count), "cuDeviceGetCount")
        return count

    cdef int device(self, int ordinal) except -1:
        cdef int device = 0
        self.check((<cu.cuDeviceGet_t>self.find("cuDeviceGet"))(&device, ordinal), "cuDeviceGet")
        return device

    def name(self, int ordinal):
        cdef char name[256]
        get = <cu.cuDeviceGetName_t>self.find("cuDeviceGetName")
        self.check(get(name, sizeof(name), self.device(ordinal)), "cuDeviceGetName")
        return name.decode()

    def uuid(self, int ordinal):
        cdef char uuid[16]
        get = <cu.cuDeviceGetUuid_v2_t>self.find("cuDeviceGetUuid_v2")
        self.check(get(uuid, self.device(ordinal)), "cuDeviceGetUuid")
        return uuid[:16].hex()

    def attribute(self, int ordinal, int attribute):
        cdef int value = 0
        get = <cu.cuDeviceGetAttribute_t>self.find("cuDeviceGetAttribute")
        self.check(get(&value, attribute, self.device(ordinal)), "cuDeviceGetAttribute")
        return value

    def exchange_capture_mode(self, int mode):
        exchange = <cu.cuThreadExchangeStreamCaptureMode_t>self.find("cuThreadExchangeStreamCaptureMode")
        self.check(exchange(&mode), "cuThreadExchangeStreamCaptureMode")
        return mode


cdef class Current:
    """`with context.current():` for calls that are not on the hot path."""

    cdef const ContextSwitch* switch
    cdef void* previous

    def __enter__(self):
        self.previous = enter(self.switch)

    def __exit__(self, *exception):
        leave(self.switch, self.previous)


cdef class Context:
    """A device's primary context, which PyTorch and CuPy use too. It is held until the process ends."""

    cdef Driver driver
    cdef ContextSwitch switch
    cdef cu.cuStreamIsCapturing_t stream_is_capturing

    def __init__(self, Driver driver, int ordinal):
        self.driver = driver
        self.switch.get_current = <cu.cuCtxGetCurrent_t>driver.find("cuCtxGetCurrent")
        self.switch.set_current = <cu.cuCtxSetCurrent_t>driver.find("cuCtxSetCurrent")
        self.stream_is_capturing = <cu.cuStreamIsCapturing_t>driver.find("cuStreamIsCapturing")
        retain = <cu.cuDevicePrimaryCtxRetain_t>driver.find("cuDevicePrimaryCtxRetain")
        driver.check(retain(&self.switch.context, driver.device(ordinal)), "cuDevicePrimaryCtxRetain")

    @property
    def switch_address(self):
        """Of the ContextSwitch, for other extension modules to copy."""
        return <uintptr_t>&self.switch

    def current(self):
        cdef Current current = Current.__new__(Current)
        current.switch = &self.switch
        return current

    @property
    def capture_query(self):
        """The address of cuStreamIsCapturing."""
        return <uintptr_t><void*>self.stream_is_capturing

    def is_capturing(self, uintptr_t stream):
        """For the default stream, whether a stream that it would wait for is being captured."""
        cdef int capturing = 0
        previous = enter(&self.switch)
        status = self.stream_is_capturing(<void*>stream, &capturing)
        leave(&self.switch, previous)
        return capturing != 0 if status == 0 else status == abi.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT

    def free_memory(self):
        cdef size_t free = 0, total = 0
        get = <cu.cuMemGetInfo_v2_t>self.driver.find("cuMemGetInfo_v2")
        with self.current():
            self.driver.check(get(&free, &total), "cuMemGetInfo")
        return free

    def allocate(self, size_t nbytes):
        cdef cu.CUdeviceptr address = 0
        cdef int status = 0
        allocate = <cu.cuMemAlloc_v2_t>self.driver.find("cuMemAlloc_v2")
        with self.current(), nogil:
            status = allocate(&address, nbytes or 1)
        self.driver.check(status, f"allocating {nbytes} bytes")
        return address

    def free(self, cu.CUdeviceptr address):
        free = <cu.cuMemFree_v2_t>self.driver.find("cuMemFree_v2")
        # A failure here repeats an earlier one, which it must not hide.
        with self.current(), nogil:
            free(address)

    def copy(self, cu.CUdeviceptr destination, cu.CUdeviceptr source, size_t nbytes):
        cdef int status = 0
        copy = <cu.cuMemcpy_t>self.driver.find("cuMemcpy")
        with self.current(), nogil:
            status = copy(destination, source, nbytes)
        self.driver.check(status, "cuMemcpy")

    def fill(self, cu.CUdeviceptr address, unsigned char byte, size_t nbytes):
        cdef int status = 0
        fill = <cu.cuMemsetD8_v2_t>self.driver.find("cuMemsetD8_v2")
        with self.current(), nogil:
            status = fill(address, byte, nbytes)
        self.driver.check(status, "cuMemset")

    def allocate_on_host(self, size_t nbytes):
        """Pinned memory, which kernels read and write at the same address. It is never freed."""
        cdef void* address = NULL
        allocate = <cu.cuMemHostAlloc_t>self.driver.find("cuMemHostAlloc")
        with self.current():
            self.driver.check(allocate(&address, nbytes, abi.CU_MEMHOSTALLOC_DEVICEMAP), "cuMemHostAlloc")
        return <uintptr_t>address

    def create_stream(self):
        """One that runs beside the default stream."""
        cdef void* stream = NULL
        create = <cu.cuStreamCreate_t>self.driver.find("cuStreamCreate")
        with self.current():
            self.driver.check(create(&stream, abi.CU_STREAM_NON_BLOCKING), "cuStreamCreate")
        return <uintptr_t>stream

    def synchronize(self, uintptr_t stream=0):
        cdef int status = 0
        synchronize = <cu.cuStreamSynchronize_t>self.driver.find("cuStreamSynchronize")
        with self.current(), nogil:
            status = synchronize(<void*>stream)
        self.driver.check(status, "cuStreamSynchronize")

    def is_idle(self):
        """Whether the default stream has finished all its work."""
        cdef int status = 0
        with self.current():
            status = (<cu.cuStreamQuery_t>self.driver.find("cuStreamQuery"))(NULL)
        return status != abi.CUDA_ERROR_NOT_READY and self.driver.check(status, "cuStreamQuery") == 0

    def create_event(self):
        cdef void* event = NULL
        with self.current():
            self.driver.check((<cu.cuEventCreate_t>self.driver.find("cuEventCreate"))(&event, 0), "cuEventCreate")
        return <uintptr_t>event

    def record_event(self, uintptr_t event):
        record = <cu.cuEventRecord_t>self.driver.find("cuEventRecord")
        with self.current():
            self.driver.check(record(<void*>event, NULL), "cuEventRecord")

    def elapsed_us(self, uintptr_t start, uintptr_t end):
        cdef float milliseconds = 0
        elapsed = <cu.cuEventElapsedTime_t>self.driver.find("cuEventElapsedTime")
        with self.current():
            self.driver.check(elapsed(&milliseconds, <void*>start, <void*>end), "cuEventElapsedTime")
        return milliseconds * 1000.0

    def load_module(self, const char* image):
        cdef void* module = NULL
        cdef int status = 0
        load = <cu.cuModuleLoadData_t>self.driver.find("cuModuleLoadData")
        with self.current(), nogil:
            status = load(&module, image)
        self.driver.check(status, "cuModuleLoadData")
        return <uintptr_t>module

    def function(self, uintptr_t module, str name):
        cdef void* function = NULL
        get = <cu.cuModuleGetFunction_t>self.driver.find("cuModuleGetFunction")
        with self.current():
            self.driver.check(get(&function, <void*>module, name.encode()), f"finding the kernel {name}")
        return <uintptr_t>function

    def set_function_attribute(self, uintptr_t function, int attribute, int value):
        set_attribute = <cu.cuFuncSetAttribute_t>self.driver.find("cuFuncSetAttribute")
        with self.current():
            self.driver.check(set_attribute(<void*>function, attribute, value), "cuFuncSetAttribute")

    def resident_blocks(self, uintptr_t function, int threads, size_t shared_bytes):
        cdef int blocks = 0
        cdef str symbol = "cuOccupancyMaxActiveBlocksPerMultiprocessor"
        occupancy = <cu.cuOccupancyMaxActiveBlocksPerMultiprocessor_t>self.driver.find(symbol)
        with self.current():
            self.driver.check(occupancy(&blocks, <void*>function, threads, shared_bytes), symbol)
        return blocks


include "cuda_launch.pxi"
