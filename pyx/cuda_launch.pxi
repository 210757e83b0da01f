# Launches of our own kernels.

include "native_plan.pxi"

cdef enum:
    MOST_ARGUMENTS = 24

cdef enum Source:
    POINTER, WORKSPACE, SCALAR, CONSTANT


cdef class Launch(NativePlan):
    """One kernel with its grid and arguments, of which only pointers and scalars change from run to run."""

    cdef Context context
    cdef cu.cuLaunchKernel_t launch_kernel
    cdef void* function
    cdef unsigned int grid[3]
    cdef unsigned int block[3]
    cdef unsigned int shared_bytes
    cdef int count
    cdef Source sources[MOST_ARGUMENTS]
    cdef uintptr_t values[MOST_ARGUMENTS]
    cdef list constants

    def __init__(self, Context context, uintptr_t function, grid, block, unsigned int shared_bytes, arguments):
        if len(arguments) > MOST_ARGUMENTS:
            raise ValueError(f"a kernel takes at most {MOST_ARGUMENTS} arguments")
        self.context = context
        self.launch_kernel = <cu.cuLaunchKernel_t>context.driver.find("cuLaunchKernel")
        self.function = <void*>function
        self.grid, self.block, self.shared_bytes = grid, block, shared_bytes
        self.count = len(arguments)
        self.constants = []
        for index, (source, value) in enumerate(arguments):
            self.sources[index] = <Source><int>("pointer", "workspace", "scalar", "constant").index(source)
            if self.sources[index] == CONSTANT:
                self.constants.append(value)
                value = <uintptr_t><const char*><bytes>value
            self.values[index] = value

    cdef Outcome launch(self, const Arguments* given) noexcept nogil:
        cdef void* addresses[MOST_ARGUMENTS]
        cdef uintptr_t words[MOST_ARGUMENTS]
        cdef int index, status
        for index in range(self.count):
            addresses[index] = &words[index]
            if self.sources[index] == POINTER:
                words[index] = given.pointers[self.values[index]]
            elif self.sources[index] == WORKSPACE:
                words[index] = given.workspace + self.values[index]
            elif self.sources[index] == SCALAR:
                addresses[index] = <void*>&given.scalars[self.values[index]]
            else:
                addresses[index] = <void*>self.values[index]
        previous = enter(&self.context.switch)
        status = self.launch_kernel(
            self.function, self.grid[0], self.grid[1], self.grid[2], self.block[0], self.block[1], self.block[2],
            self.shared_bytes, <void*>given.stream, addresses, NULL
        )
        leave(&self.context.switch, previous)
        return outcome_of(<PyObject*>self, status)

    def raise_for(self, int status):
        self.context.driver.check(status, "launching a kernel")
