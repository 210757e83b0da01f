// The counts of elements that large norms have had. Only such results are watched, and none before the first of them.
//
// Watching tensors and holding calls back take the host longer than the launches that a chain saves. Only a large
// chain repays that, by the passes over memory that it saves.
#pragma once

#include <c10/core/GradMode.h>

#include <atomic>

#include "operation.h"

namespace autotuned {

class NormSizes {
public:
    static inline std::atomic<bool> any = false;
    static inline int64_t large_bytes = 0;  // chain/aten.py gives it

    static bool has(int64_t count) { return is_watched(count).load(std::memory_order_relaxed); }

    static void add(int64_t count) {
        is_watched(count).store(true, std::memory_order_relaxed);
        if (!any) any = true;
    }

    static void consider(const at::Tensor& x) {
        if (int64_t(x.nbytes()) >= large_bytes) add(x.numel());
    }

    static void clear() {
        for (auto& flag : is_watched_) flag.store(false, std::memory_order_relaxed);
        any = false;
    }

private:
    static inline std::atomic<bool> is_watched_[1 << 16];

    // Inference has sizes of its own, since it also watches the inputs of convolutions, which may be small.
    static std::atomic<bool>& is_watched(int64_t count) {
        const bool trains = c10::GradMode::is_enabled() || in_backward();
        return is_watched_[mixed(0, 2 * count + trains) >> 48];
    }
};

}  // namespace autotuned
