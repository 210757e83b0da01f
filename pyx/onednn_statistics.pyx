# cython: cdivision=True
"""Plans for the arithmetic on each channel that lies between batch norm's vectors and those that oneDNN takes."""

from libc.math cimport sqrt
from libc.stdint cimport uintptr_t


cdef float *vector(pointers, int slot) except? NULL:
    return <float *><uintptr_t>pointers[slot]


cdef class ChannelPlan:
    cdef readonly size_t workspace
    cdef Py_ssize_t channels

    def __init__(self, Py_ssize_t channels):
        self.channels = channels

    def artifacts(self):
        return {}


cdef class UpdateRunning(ChannelPlan):
    """Takes (mean, biased variance, running_mean, running_var)."""

    cdef double unbias

    def __init__(self, channels, double count):
        super().__init__(channels)
        self.unbias = count / (count - 1)

    def run(self, pointers, workspace, stream, scalars):
        cdef float *mean = vector(pointers, 0)
        cdef float *variance = vector(pointers, 1)
        cdef float *running_mean = vector(pointers, 2)
        cdef float *running_var = vector(pointers, 3)
        cdef double momentum = scalars[0]
        for c in range(self.channels):
            running_mean[c] = (1 - momentum) * running_mean[c] + momentum * mean[c]
            running_var[c] = (1 - momentum) * running_var[c] + momentum * self.unbias * variance[c]


cdef class SaveForBackward(ChannelPlan):
    """Takes (the mean used, the variance used, mean, inv_std); the last two may be the first two."""

    def run(self, pointers, workspace, stream, scalars):
        cdef float *used_mean = vector(pointers, 0)
        cdef float *variance = vector(pointers, 1)
        cdef float *mean = vector(pointers, 2)
        cdef float *inv_std = vector(pointers, 3)
        cdef double eps = scalars[1]
        for c in range(self.channels):
            mean[c] = used_mean[c]
            inv_std[c] = 1 / sqrt(variance[c] + eps)


cdef class PrepareBackward(ChannelPlan):
    """Takes (inv_std, weight or 0, variance, scale), and writes the last two, for a kernel whose eps is 0."""

    def run(self, pointers, workspace, stream, scalars):
        cdef float *inv_std = vector(pointers, 0)
        cdef float *weight = vector(pointers, 1)
        cdef float *variance = vector(pointers, 2)
        cdef float *scale = vector(pointers, 3)
        for c in range(self.channels):
            variance[c] = 1 / (<double>inv_std[c] * inv_std[c])
            scale[c] = weight[c] if weight else 1
