# The table of oneDNN's functions, filled from a loaded library.

from libc.stdint cimport uintptr_t

cimport onednn_abi as abi

cdef struct Functions:
    abi.dnnl_status2str_t status2str
    abi.dnnl_cpu_isa2str_t cpu_isa2str
    abi.dnnl_get_effective_cpu_isa_t get_effective_cpu_isa
    abi.dnnl_set_primitive_cache_capacity_t set_primitive_cache_capacity
    abi.dnnl_engine_create_t engine_create
    abi.dnnl_stream_create_t stream_create
    abi.dnnl_stream_wait_t stream_wait
    abi.dnnl_stream_destroy_t stream_destroy
    abi.dnnl_memory_desc_create_with_strides_t memory_desc_create_with_strides
    abi.dnnl_memory_desc_create_with_tag_t memory_desc_create_with_tag
    abi.dnnl_memory_desc_clone_t memory_desc_clone
    abi.dnnl_memory_desc_equal_t memory_desc_equal
    abi.dnnl_memory_desc_get_size_t memory_desc_get_size
    abi.dnnl_memory_desc_destroy_t memory_desc_destroy
    abi.dnnl_memory_create_t memory_create
    abi.dnnl_memory_destroy_t memory_destroy
    abi.dnnl_post_ops_create_t post_ops_create
    abi.dnnl_post_ops_append_sum_t post_ops_append_sum
    abi.dnnl_post_ops_append_eltwise_t post_ops_append_eltwise
    abi.dnnl_post_ops_append_binary_t post_ops_append_binary
    abi.dnnl_post_ops_destroy_t post_ops_destroy
    abi.dnnl_primitive_attr_create_t primitive_attr_create
    abi.dnnl_primitive_attr_set_fpmath_mode_t primitive_attr_set_fpmath_mode
    abi.dnnl_primitive_attr_set_scratchpad_mode_t primitive_attr_set_scratchpad_mode
    abi.dnnl_primitive_attr_set_scales_mask_t primitive_attr_set_scales_mask
    abi.dnnl_primitive_attr_set_post_ops_t primitive_attr_set_post_ops
    abi.dnnl_primitive_attr_destroy_t primitive_attr_destroy
    abi.dnnl_reorder_primitive_desc_create_t reorder_primitive_desc_create
    abi.dnnl_binary_primitive_desc_create_t binary_primitive_desc_create
    abi.dnnl_matmul_primitive_desc_create_t matmul_primitive_desc_create
    abi.dnnl_convolution_forward_primitive_desc_create_t convolution_forward_primitive_desc_create
    abi.dnnl_convolution_backward_data_primitive_desc_create_t convolution_backward_data_primitive_desc_create
    abi.dnnl_convolution_backward_weights_primitive_desc_create_t convolution_backward_weights_primitive_desc_create
    abi.dnnl_batch_normalization_forward_primitive_desc_create_t batch_normalization_forward_primitive_desc_create
    abi.dnnl_batch_normalization_backward_primitive_desc_create_t batch_normalization_backward_primitive_desc_create
    abi.dnnl_primitive_desc_next_impl_t primitive_desc_next_impl
    abi.dnnl_primitive_desc_query_t primitive_desc_query
    abi.dnnl_primitive_desc_query_md_t primitive_desc_query_md
    abi.dnnl_primitive_desc_destroy_t primitive_desc_destroy
    abi.dnnl_primitive_create_t primitive_create
    abi.dnnl_primitive_execute_t primitive_execute
    abi.dnnl_primitive_destroy_t primitive_destroy


cdef inline void *symbol(library, str name) except NULL:
    return <void *><uintptr_t>library.address("dnnl_" + name)


cdef inline Functions resolve(library) except *:
    cdef Functions found
    found.status2str = <abi.dnnl_status2str_t>symbol(library, "status2str")
    found.cpu_isa2str = <abi.dnnl_cpu_isa2str_t>symbol(library, "cpu_isa2str")
    found.get_effective_cpu_isa = <abi.dnnl_get_effective_cpu_isa_t>symbol(library, "get_effective_cpu_isa")
    found.set_primitive_cache_capacity = (
        <abi.dnnl_set_primitive_cache_capacity_t>symbol(
            library, "set_primitive_cache_capacity"))
    found.engine_create = <abi.dnnl_engine_create_t>symbol(library, "engine_create")
    found.stream_create = <abi.dnnl_stream_create_t>symbol(library, "stream_create")
    found.stream_wait = <abi.dnnl_stream_wait_t>symbol(library, "stream_wait")
    found.stream_destroy = <abi.dnnl_stream_destroy_t>symbol(library, "stream_destroy")
    found.memory_desc_create_with_strides = (
        <abi.dnnl_memory_desc_create_with_strides_t>symbol(
            library, "memory_desc_create_with_strides"))
    found.memory_desc_create_with_tag = (
        <abi.dnnl_memory_desc_create_with_tag_t>symbol(
            library, "memory_desc_create_with_tag"))
    found.memory_desc_clone = <abi.dnnl_memory_desc_clone_t>symbol(library, "memory_desc_clone")
    found.memory_desc_equal = <abi.dnnl_memory_desc_equal_t>symbol(library, "memory_desc_equal")
    found.memory_desc_get_size = <abi.dnnl_memory_desc_get_size_t>symbol(library, "memory_desc_get_size")
    found.memory_desc_destroy = <abi.dnnl_memory_desc_destroy_t>symbol(library, "memory_desc_destroy")
    found.memory_create = <abi.dnnl_memory_create_t>symbol(library, "memory_create")
    found.memory_destroy = <abi.dnnl_memory_destroy_t>symbol(library, "memory_destroy")
    found.post_ops_create = <abi.dnnl_post_ops_create_t>symbol(library, "post_ops_create")
    found.post_ops_append_sum = <abi.dnnl_post_ops_append_sum_t>symbol(library, "post_ops_append_sum")
    found.post_ops_append_eltwise = <abi.dnnl_post_ops_append_eltwise_t>symbol(library, "post_ops_append_eltwise")
    found.post_ops_append_binary = <abi.dnnl_post_ops_append_binary_t>symbol(library, "post_ops_append_binary")
    found.post_ops_destroy = <abi.dnnl_post_ops_destroy_t>symbol(library, "post_ops_destroy")
    found.primitive_attr_create = <abi.dnnl_primitive_attr_create_t>symbol(library, "primitive_attr_create")
    found.primitive_attr_set_fpmath_mode = (
        <abi.dnnl_primitive_attr_set_fpmath_mode_t>symbol(
            library, "primitive_attr_set_fpmath_mode"))
    found.primitive_attr_set_scratchpad_mode = (
        <abi.dnnl_primitive_attr_set_scratchpad_mode_t>symbol(
            library, "primitive_attr_set_scratchpad_mode"))
    found.primitive_attr_set_scales_mask = (
        <abi.dnnl_primitive_attr_set_scales_mask_t>symbol(
            library, "primitive_attr_set_scales_mask"))
    found.primitive_attr_set_post_ops = (
        <abi.dnnl_primitive_attr_set_post_ops_t>symbol(
            library, "primitive_attr_set_post_ops"))
    found.primitive_attr_destroy = <abi.dnnl_primitive_attr_destroy_t>symbol(library, "primitive_attr_destroy")
    found.reorder_primitive_desc_create = (
        <abi.dnnl_reorder_primitive_desc_create_t>symbol(
            library, "reorder_primitive_desc_create"))
    found.binary_primitive_desc_create = (
        <abi.dnnl_binary_primitive_desc_create_t>symbol(
            library, "binary_primitive_desc_create"))
    found.matmul_primitive_desc_create = (
        <abi.dnnl_matmul_primitive_desc_create_t>symbol(
            library, "matmul_primitive_desc_create"))
    found.convolution_forward_primitive_desc_create = (
        <abi.dnnl_convolution_forward_primitive_desc_create_t>symbol(
            library, "convolution_forward_primitive_desc_create"))
    found.convolution_backward_data_primitive_desc_create = (
        <abi.dnnl_convolution_backward_data_primitive_desc_create_t>symbol(
            library, "convolution_backward_data_primitive_desc_create"))
    found.convolution_backward_weights_primitive_desc_create = (
        <abi.dnnl_convolution_backward_weights_primitive_desc_create_t>symbol(
            library, "convolution_backward_weights_primitive_desc_create"))
    found.batch_normalization_forward_primitive_desc_create = (
        <abi.dnnl_batch_normalization_forward_primitive_desc_create_t>symbol(
            library, "batch_normalization_forward_primitive_desc_create"))
    found.batch_normalization_backward_primitive_desc_create = (
        <abi.dnnl_batch_normalization_backward_primitive_desc_create_t>symbol(
            library, "batch_normalization_backward_primitive_desc_create"))
    found.primitive_desc_next_impl = <abi.dnnl_primitive_desc_next_impl_t>symbol(library, "primitive_desc_next_impl")
    found.primitive_desc_query = <abi.dnnl_primitive_desc_query_t>symbol(library, "primitive_desc_query")
    found.primitive_desc_query_md = <abi.dnnl_primitive_desc_query_md_t>symbol(library, "primitive_desc_query_md")
    found.primitive_desc_destroy = <abi.dnnl_primitive_desc_destroy_t>symbol(library, "primitive_desc_destroy")
    found.primitive_create = <abi.dnnl_primitive_create_t>symbol(library, "primitive_create")
    found.primitive_execute = <abi.dnnl_primitive_execute_t>symbol(library, "primitive_execute")
    found.primitive_destroy = <abi.dnnl_primitive_destroy_t>symbol(library, "primitive_destroy")
    return found
