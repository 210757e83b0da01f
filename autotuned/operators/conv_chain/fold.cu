// Scales each filter by its channel of a batch norm, and turns the norm's shift into a bias. A block takes one filter.

extern "C" __global__ void __launch_bounds__(THREADS) fold(
    const float* running_mean, const float* running_var, const float* weight, const float* bias, float* mean,
    float* inv_std, float* kept, const T* filters, const T* filter_bias, T* folded, T* folded_bias, i64 length,
    double eps) {
    const i64 channel = blockIdx.x;
    const float average = running_mean[channel], variance = running_var[channel];
    const float factor = weight ? weight[channel] : 1, shift = bias ? bias[channel] : 0;
    const float inverse = 1 / sqrt(variance + (float)eps), scale = inverse * factor;
    for (i64 at = channel * length + threadIdx.x; at < (channel + 1) * length; at += THREADS)
        narrow(folded[at], widen(filters[at]) * scale);
    if (threadIdx.x) return;
    narrow(folded_bias[channel], ((filter_bias ? widen(filter_bias[channel]) : 0) - average) * scale + shift);
    if (mean) mean[channel] = average, inv_std[channel] = inverse;
    const float copies[] = {factor, shift, average, inverse, variance};  // in the order of a chain's `kept`
    UNROLLED(i, 5) kept[i * gridDim.x + channel] = copies[i];
}
