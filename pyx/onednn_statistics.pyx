# cython: cdivision=True
"""Plans for batch norm's statistics, on float32. oneDNN's own sums are float32, and lose a mean that is large."""

from libc.float cimport FLT_MIN
from libc.math cimport sqrt
from libc.string cimport memset
from onednn_team cimport Team, make_team, share_out

include "native_plan.pxi"

cdef enum:
    LANES = 8  # loops of this fixed length become vector instructions
    ROWS = 8
    PADDING = 16  # doubles that keep two threads' sums out of one cache line

cdef struct Job:
    const float *x
    double *sums  # for each share: each channel's sum of differences from its first value, then of their squares
    Py_ssize_t images, channels, positions


cdef inline double *share_sums(const Job *job, Py_ssize_t share) noexcept nogil:
    return job.sums + share * (2 * job.channels + PADDING)


cdef inline void sum_lanes(
    const float *x, Py_ssize_t rows, Py_ssize_t step, const double *first, double *sums, double *squares
) noexcept nogil:
    cdef double lane_sums[LANES]
    cdef double lane_squares[LANES]
    cdef double difference
    cdef Py_ssize_t row, lane
    for lane in range(LANES):
        lane_sums[lane], lane_squares[lane] = sums[lane], squares[lane]
    for row in range(rows):
        for lane in range(LANES):
            difference = x[row * step + lane] - first[lane]
            lane_sums[lane] += difference
            lane_squares[lane] += difference * difference
    for lane in range(LANES):
        sums[lane] = lane_sums[lane]
    for lane in range(LANES):
        squares[lane] = lane_squares[lane]


cdef inline void sum_one(
    const float *x, Py_ssize_t rows, Py_ssize_t step, double first, double *total, double *squares
) noexcept nogil:
    cdef Py_ssize_t row
    for row in range(rows):
        total[0] += x[row * step] - first
        squares[0] += (x[row * step] - first) * (x[row * step] - first)


cdef void sum_planes(const void *data, Py_ssize_t share, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef const Job *job = <const Job *>data
    cdef double *sums = share_sums(job, share)
    cdef double first[LANES]
    cdef double lanes[2 * LANES]
    cdef Py_ssize_t plane, lane, c, whole = job.positions // LANES * LANES
    cdef const float *x
    for plane in range(start, stop):
        c, x = plane % job.channels, job.x + plane * job.positions
        for lane in range(LANES):
            first[lane], lanes[lane], lanes[LANES + lane] = job.x[c * job.positions], 0, 0
        sum_lanes(x, whole // LANES, LANES, first, lanes, lanes + LANES)
        sum_one(x + whole, job.positions - whole, 1, first[0], lanes, lanes + LANES)
        for lane in range(LANES):
            sums[c] += lanes[lane]
            sums[job.channels + c] += lanes[LANES + lane]


cdef void sum_rows(const void *data, Py_ssize_t share, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef const Job *job = <const Job *>data
    cdef double *sums = share_sums(job, share)
    cdef double first[LANES]
    cdef Py_ssize_t tile, row, rows, block, lane, c, channels = job.channels, whole = channels // LANES * LANES
    for tile in range((stop - start + ROWS - 1) // ROWS):
        row = start + tile * ROWS
        rows = min(<Py_ssize_t>ROWS, stop - row)
        for block in range(whole // LANES):
            c = block * LANES
            for lane in range(LANES):
                first[lane] = job.x[c + lane]
            sum_lanes(job.x + row * channels + c, rows, channels, first, sums + c, sums + channels + c)
        for c in range(whole, channels):
            sum_one(job.x + row * channels + c, rows, channels, job.x[c], sums + c, sums + channels + c)


cdef inline double inverse_deviation(double variance, double eps) noexcept nogil:
    """Constant data with an eps of 0 is normalized to 0, as PyTorch has it."""
    return 0 if variance == 0 and eps == 0 else 1 / sqrt(variance + eps)


cdef class ChannelPlan(NativePlan):
    cdef Py_ssize_t channels

    def __init__(self, Py_ssize_t channels):
        self.channels = channels


cdef class BatchStatistics(ChannelPlan):
    """Takes (x, running_mean or 0, running_var or 0, mean, inv_std), with x as images, channels, positions."""

    cdef Team team
    cdef Job job

    def __init__(self, shape, Py_ssize_t threads, openmp):
        self.job.images, self.job.channels, self.job.positions = shape
        super().__init__(self.job.channels)
        self.team = make_team(openmp, threads, self.job.images * self.channels * self.job.positions)
        self.workspace = self.team.shares * (2 * self.channels + PADDING) * sizeof(double)

    cdef Outcome launch(self, const Arguments* given) noexcept nogil:
        cdef float *running_mean = <float *>given.pointers[1]
        cdef float *running_var = <float *>given.pointers[2]
        cdef float *mean = <float *>given.pointers[3]
        cdef float *inv_std = <float *>given.pointers[4]
        cdef Job job = self.job
        cdef double momentum = given.scalars[0], eps = given.scalars[1], count = job.images * job.positions
        cdef double offset, centre, variance
        cdef Py_ssize_t share, c
        job.x, job.sums = <float *>given.pointers[0], <double *>given.workspace
        memset(job.sums, 0, self.workspace)
        if job.positions == 1:
            share_out(&self.team, sum_rows, &job, job.images)
        else:
            share_out(&self.team, sum_planes, &job, job.images * job.channels)
        for share in range(1, self.team.shares):
            for c in range(2 * job.channels):
                job.sums[c] += share_sums(&job, share)[c]
        for c in range(job.channels):
            offset = job.sums[c] / count
            centre = job.x[c * job.positions] + offset
            variance = job.sums[job.channels + c] / count - offset * offset
            mean[c], inv_std[c] = centre, inverse_deviation(variance, eps)
            if running_mean:
                running_mean[c] = (1 - momentum) * running_mean[c] + momentum * centre
                running_var[c] = (1 - momentum) * running_var[c] + momentum * variance * count / (count - 1)
        return outcome_of(NULL, 0)


cdef class RunningStatistics(ChannelPlan):
    """Takes (running_mean, running_var, mean, inv_std)."""

    cdef Outcome launch(self, const Arguments* given) noexcept nogil:
        cdef float *running_mean = <float *>given.pointers[0]
        cdef float *running_var = <float *>given.pointers[1]
        cdef float *mean = <float *>given.pointers[2]
        cdef float *inv_std = <float *>given.pointers[3]
        cdef Py_ssize_t c
        for c in range(self.channels):
            mean[c], inv_std[c] = running_mean[c], 1 / sqrt(running_var[c] + given.scalars[1])
        return outcome_of(NULL, 0)


cdef class VarianceAndScale(ChannelPlan):
    """Takes (inv_std, weight or 0, variance, scale), and writes the last two, for a kernel whose eps is 0."""

    cdef Outcome launch(self, const Arguments* given) noexcept nogil:
        cdef float *inv_std = <float *>given.pointers[0]
        cdef float *weight = <float *>given.pointers[1]
        cdef float *variance = <float *>given.pointers[2]
        cdef float *scale = <float *>given.pointers[3]
        cdef Py_ssize_t c
        for c in range(self.channels):
            variance[c] = 1 / (<double>inv_std[c] * inv_std[c])
            scale[c] = weight[c] if weight else 1
            if variance[c] < FLT_MIN:  # it would be taken for 0, so the scale makes up the difference
                variance[c] = FLT_MIN
                scale[c] *= inv_std[c] * sqrt(FLT_MIN)
        return outcome_of(NULL, 0)
