/* A grid of work-items on one thread. Kernels include this too, to learn where they are. */
#pragma once

#define MOST_WORK_ITEMS 1024

#ifdef __OPENCL_C_VERSION__
#define SHARED_WITH_KERNELS extern __global
#elif defined(__cplusplus)
#define SHARED_WITH_KERNELS extern "C"
#else
#define SHARED_WITH_KERNELS extern

typedef void (*Kernel)(const void *arguments);
void run_grid(Kernel kernel, const void *arguments, const unsigned global[3], const unsigned local[3]);
#endif

/* Of the work-item that is running, along each axis. */
SHARED_WITH_KERNELS unsigned item_index[3], group_index[3], group_size[3], group_count[3], grid_size[3];

#ifndef __cplusplus
void wait_for_group(void);
#endif
