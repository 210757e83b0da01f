// The default stream. All deferring is on it, since no graph can capture it.
#pragma once

#include <c10/core/Stream.h>
#include <dlfcn.h>

#include "plan.h"

namespace autotuned {

inline bool is_on_default_stream(c10::Device device) {
    void* stream = nullptr;
    return device.is_cpu() || (device.is_cuda() && shared.current_stream(device.index(), &stream) == 0 && !stream);
}

// Asking about the default stream is an error while another is being captured, unless this thread relaxes that rule.
class RelaxedCapture {
public:
    explicit RelaxedCapture(c10::Device device) : is_cuda_(device.is_cuda()) { exchange(); }
    ~RelaxedCapture() { exchange(); }

private:
    const bool is_cuda_;
    int mode_ = 2;  // CU_STREAM_CAPTURE_MODE_RELAXED

    void exchange() {
        if (!is_cuda_) return;
        static auto function = reinterpret_cast<int (*)(int*)>(
            dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuThreadExchangeStreamCaptureMode"));
        function(&mode_);
    }
};

inline void wait_for_default_stream(c10::Device device) {
    const RelaxedCapture relaxed(device);
    c10::Stream(c10::Stream::DEFAULT, device).synchronize();
}

}  // namespace autotuned
