# The part of oneDNN 3's C interface that onednn.pyx calls. Handles are opaque pointers, and enums are ints.

from libc.stdint cimport int32_t, int64_t

cdef enum:
    DNNL_MAX_NDIMS = 12
    DNNL_ARG_SCRATCHPAD = 80
    dnnl_success = 0
    dnnl_out_of_memory = 1
    dnnl_unimplemented = 3
    dnnl_last_impl_reached = 4
    dnnl_cpu = 1
    dnnl_f32 = 3
    dnnl_forward_inference = 96
    dnnl_backward = 128
    dnnl_stream_in_order = 1
    dnnl_format_tag_any = 1
    dnnl_fpmath_mode_strict = 0
    dnnl_scratchpad_mode_user = 1
    dnnl_convolution_direct = 1
    dnnl_query_impl_info_str = 8
    dnnl_query_exec_arg_md = 255

ctypedef struct dnnl_exec_arg_t:
    int arg
    void *memory

ctypedef const char *(*dnnl_status2str_t)(int) noexcept nogil
ctypedef const char *(*dnnl_cpu_isa2str_t)(int) noexcept nogil
ctypedef int (*dnnl_get_effective_cpu_isa_t)() noexcept nogil
ctypedef int (*dnnl_set_primitive_cache_capacity_t)(int) noexcept nogil
ctypedef int (*dnnl_engine_create_t)(void **, int, size_t) noexcept nogil
ctypedef int (*dnnl_stream_create_t)(void **, void *, unsigned) noexcept nogil
ctypedef int (*dnnl_stream_wait_t)(void *) noexcept nogil
ctypedef int (*dnnl_stream_destroy_t)(void *) noexcept nogil

ctypedef int (*dnnl_memory_desc_create_with_strides_t)(
    void **, int, const int64_t *, int, const int64_t *) noexcept nogil
ctypedef int (*dnnl_memory_desc_create_with_tag_t)(void **, int, const int64_t *, int, int) noexcept nogil
ctypedef int (*dnnl_memory_desc_clone_t)(void **, const void *) noexcept nogil
ctypedef int (*dnnl_memory_desc_equal_t)(const void *, const void *) noexcept nogil
ctypedef size_t (*dnnl_memory_desc_get_size_t)(const void *) noexcept nogil
ctypedef int (*dnnl_memory_desc_destroy_t)(void *) noexcept nogil
ctypedef int (*dnnl_memory_create_t)(void **, const void *, void *, void *) noexcept nogil
ctypedef int (*dnnl_memory_destroy_t)(void *) noexcept nogil

ctypedef int (*dnnl_post_ops_create_t)(void **) noexcept nogil
ctypedef int (*dnnl_post_ops_append_sum_t)(void *, float, int32_t, int) noexcept nogil
ctypedef int (*dnnl_post_ops_append_eltwise_t)(void *, int, float, float) noexcept nogil
ctypedef int (*dnnl_post_ops_append_binary_t)(void *, int, const void *) noexcept nogil
ctypedef int (*dnnl_post_ops_destroy_t)(void *) noexcept nogil
ctypedef int (*dnnl_primitive_attr_create_t)(void **) noexcept nogil
ctypedef int (*dnnl_primitive_attr_set_fpmath_mode_t)(void *, int) noexcept nogil
ctypedef int (*dnnl_primitive_attr_set_scratchpad_mode_t)(void *, int) noexcept nogil
ctypedef int (*dnnl_primitive_attr_set_scales_mask_t)(void *, int, int) noexcept nogil
ctypedef int (*dnnl_primitive_attr_set_post_ops_t)(void *, const void *) noexcept nogil
ctypedef int (*dnnl_primitive_attr_destroy_t)(void *) noexcept nogil

ctypedef int (*dnnl_reorder_primitive_desc_create_t)(
    void **, const void *, void *, const void *, void *, const void *) noexcept nogil
ctypedef int (*dnnl_binary_primitive_desc_create_t)(
    void **, void *, int, const void *, const void *, const void *, const void *) noexcept nogil
ctypedef int (*dnnl_matmul_primitive_desc_create_t)(
    void **, void *, const void *, const void *, const void *, const void *, const void *) noexcept nogil
ctypedef int (*dnnl_convolution_forward_primitive_desc_create_t)(
    void **, void *, int, int, const void *, const void *, const void *, const void *,
    const int64_t *, const int64_t *, const int64_t *, const int64_t *, const void *) noexcept nogil
ctypedef int (*dnnl_convolution_backward_data_primitive_desc_create_t)(
    void **, void *, int, const void *, const void *, const void *,
    const int64_t *, const int64_t *, const int64_t *, const int64_t *, const void *, const void *) noexcept nogil
ctypedef int (*dnnl_convolution_backward_weights_primitive_desc_create_t)(
    void **, void *, int, const void *, const void *, const void *, const void *,
    const int64_t *, const int64_t *, const int64_t *, const int64_t *, const void *, const void *) noexcept nogil
ctypedef int (*dnnl_batch_normalization_forward_primitive_desc_create_t)(
    void **, void *, int, const void *, const void *, float, unsigned, const void *) noexcept nogil
ctypedef int (*dnnl_batch_normalization_backward_primitive_desc_create_t)(
    void **, void *, int, const void *, const void *, const void *, float, unsigned,
    const void *, const void *) noexcept nogil

ctypedef int (*dnnl_primitive_desc_next_impl_t)(void *) noexcept nogil
ctypedef int (*dnnl_primitive_desc_query_t)(const void *, int, int, void *) noexcept nogil
ctypedef const void *(*dnnl_primitive_desc_query_md_t)(const void *, int, int) noexcept nogil
ctypedef int (*dnnl_primitive_desc_destroy_t)(void *) noexcept nogil
ctypedef int (*dnnl_primitive_create_t)(void **, const void *) noexcept nogil
ctypedef int (*dnnl_primitive_execute_t)(const void *, void *, int, const dnnl_exec_arg_t *) noexcept nogil
ctypedef int (*dnnl_primitive_destroy_t)(void *) noexcept nogil
