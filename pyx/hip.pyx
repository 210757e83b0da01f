"""The HIP runtime. Calls act on the calling thread's current device."""

cimport hip_abi as abi
from posix.unistd cimport usleep

import functools

from autotuned.base.errors import BackendError, DeviceLost, OutOfMemory

_STICKY = (
    abi.hipErrorECCNotCorrectable,
    abi.hipErrorIllegalAddress,
    abi.hipErrorLaunchTimeOut,
    abi.hipErrorAssert,
    abi.hipErrorLaunchFailure,
)


cdef void _sleep(void* microseconds) noexcept nogil:
    usleep(<size_t>microseconds)


cdef class Runtime:
    cdef object _address

    def __init__(self, library):
        self._address = functools.cache(library.address)

    cdef void* _symbol(self, str name) except NULL:
        return <void*><size_t>self._address(name)

    cdef int _forget_error(self) except -1:
        # HIP keeps the last error for whoever asks next, and PyTorch would take it for its own.
        (<abi.hipGetLastError_t>self._symbol("hipGetLastError"))()
        return 0

    cdef int _check(self, int status, str doing) except -1:
        if status == abi.hipSuccess:
            return 0
        self._forget_error()
        reason = (<abi.hipGetErrorString_t>self._symbol("hipGetErrorString"))(status).decode(errors="replace")
        kind = OutOfMemory if status == abi.hipErrorOutOfMemory else DeviceLost if status in _STICKY else BackendError
        raise kind(f"HIP could not {doing}: {reason} (error {status})")

    def version(self):
        cdef int packed = 0
        self._check((<abi.hipRuntimeGetVersion_t>self._symbol("hipRuntimeGetVersion"))(&packed), "tell its version")
        return packed // 10_000_000, packed // 100_000 % 100

    def device_count(self):
        cdef int count = 0
        cdef int status = (<abi.hipGetDeviceCount_t>self._symbol("hipGetDeviceCount"))(&count)
        if status == abi.hipErrorNoDevice:
            self._forget_error()
            return 0
        self._check(status, "count the devices")
        return count

    def switch_device(self, int ordinal):
        cdef int previous = 0
        self._check((<abi.hipGetDevice_t>self._symbol("hipGetDevice"))(&previous), "tell the current device")
        if previous != ordinal:
            self._check((<abi.hipSetDevice_t>self._symbol("hipSetDevice"))(ordinal), "select the device")
        return previous

    def properties(self, int ordinal):
        cdef abi.hipDeviceProp_tR0600 found
        call = <abi.hipGetDevicePropertiesR0600_t>self._symbol("hipGetDevicePropertiesR0600")
        self._check(call(&found, ordinal), "describe the device")
        return found.name.decode(errors="replace"), found.gcnArchName.decode(), found.multiProcessorCount

    def bus_id(self, int ordinal):
        cdef char text[64]
        call = <abi.hipDeviceGetPCIBusId_t>self._symbol("hipDeviceGetPCIBusId")
        self._check(call(text, sizeof(text), ordinal), "tell the device's address")
        return text.decode()

    def synchronize(self):
        call = <abi.hipDeviceSynchronize_t>self._symbol("hipDeviceSynchronize")
        with nogil:
            status = call()
        self._check(status, "finish the device's work")

    def synchronize_null_stream(self):
        call = <abi.hipStreamSynchronize_t>self._symbol("hipStreamSynchronize")
        with nogil:
            status = call(NULL)
        self._check(status, "finish the stream's work")

    def free_memory(self):
        cdef size_t free = 0, total = 0
        self._check((<abi.hipMemGetInfo_t>self._symbol("hipMemGetInfo"))(&free, &total), "tell the free memory")
        return free

    def allocate(self, size_t nbytes):
        cdef void* address = NULL
        call = <abi.hipMalloc_t>self._symbol("hipMalloc")
        with nogil:
            status = call(&address, nbytes)
        self._check(status, f"allocate {nbytes} bytes")
        return <size_t>address

    def free(self, size_t address):
        call = <abi.hipFree_t>self._symbol("hipFree")
        with nogil:
            status = call(<void*>address)
        self._check(status, "free memory")

    def copy(self, size_t destination, size_t source, size_t nbytes):
        call = <abi.hipMemcpy_t>self._symbol("hipMemcpy")
        with nogil:
            status = call(<void*>destination, <void*>source, nbytes, abi.hipMemcpyDefault)
        self._check(status, "copy memory")

    def copy_on_device(self, size_t destination, size_t source, size_t nbytes, size_t stream):
        call = <abi.hipMemcpyAsync_t>self._symbol("hipMemcpyAsync")
        with nogil:
            status = call(<void*>destination, <void*>source, nbytes, abi.hipMemcpyDeviceToDevice, <void*>stream)
        self._check(status, "copy memory")

    def fill_bytes(self, size_t address, int byte, size_t nbytes, size_t stream):
        call = <abi.hipMemsetAsync_t>self._symbol("hipMemsetAsync")
        with nogil:
            status = call(<void*>address, byte, nbytes, <void*>stream)
        self._check(status, "fill memory")

    def is_capturing(self, size_t stream):
        cdef int capture = 0
        cdef int status = (<abi.hipStreamIsCapturing_t>self._symbol("hipStreamIsCapturing"))(<void*>stream, &capture)
        # The null stream's answer while a stream that it would wait for is being captured.
        if status == abi.hipErrorStreamCaptureImplicit:
            self._forget_error()
            return True
        self._check(status, "tell whether the stream is being captured")
        return capture != abi.hipStreamCaptureStatusNone

    def relax_capture(self):
        return self.switch_capture_mode(abi.hipStreamCaptureModeRelaxed)

    def switch_capture_mode(self, int mode):
        call = <abi.hipThreadExchangeStreamCaptureMode_t>self._symbol("hipThreadExchangeStreamCaptureMode")
        self._check(call(&mode), "change the thread's capture mode")
        return mode

    def stall(self, size_t microseconds):
        call = <abi.hipLaunchHostFunc_t>self._symbol("hipLaunchHostFunc")
        with nogil:
            status = call(NULL, <void*>_sleep, <void*>microseconds)
        self._check(status, "hold the stream")

    def create_event(self):
        cdef void* event = NULL
        self._check((<abi.hipEventCreate_t>self._symbol("hipEventCreate"))(&event), "create an event")
        return <size_t>event

    def destroy_event(self, size_t event):
        self._check((<abi.hipEventDestroy_t>self._symbol("hipEventDestroy"))(<void*>event), "destroy an event")

    def record(self, size_t event):
        self._check((<abi.hipEventRecord_t>self._symbol("hipEventRecord"))(<void*>event, NULL), "record an event")

    def elapsed_us(self, size_t start, size_t stop):
        cdef float milliseconds = 0
        call = <abi.hipEventElapsedTime_t>self._symbol("hipEventElapsedTime")
        self._check(call(&milliseconds, <void*>start, <void*>stop), "read the clock")
        return 1000.0 * milliseconds
