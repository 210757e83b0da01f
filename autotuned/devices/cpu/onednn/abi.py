"""Constants of oneDNN 3's C interface, under the header's own names."""

dnnl_f16 = 1
dnnl_bf16 = 2
dnnl_f32 = 3

dnnl_forward_inference = 96
dnnl_backward = 128

dnnl_eltwise_relu = 0x20
dnnl_eltwise_elu = 0x22
dnnl_eltwise_abs = 0x24
dnnl_binary_add = 0x1FFF0
dnnl_binary_mul = 0x1FFF1

dnnl_use_global_stats = 1
dnnl_use_scale = 2
dnnl_use_shift = 4

DNNL_ARG_SRC = 1
DNNL_ARG_SRC_1 = 2
DNNL_ARG_DST = 17
DNNL_ARG_WEIGHTS = 33
DNNL_ARG_BIAS = 41
DNNL_ARG_MEAN = 49
DNNL_ARG_VARIANCE = 50
DNNL_ARG_SCALE = 51
DNNL_ARG_SHIFT = 52
DNNL_ARG_DIFF_SRC = 129
DNNL_ARG_DIFF_DST = 145
DNNL_ARG_DIFF_WEIGHTS = 161
DNNL_ARG_DIFF_SCALE = 255
DNNL_ARG_DIFF_SHIFT = 256
DNNL_ARG_ATTR_SCALES = 4096
DNNL_ARG_ATTR_MULTIPLE_POST_OP_BASE = 32768
