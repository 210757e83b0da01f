// The counts of elements that norms have had. Only such results are watched, and none before the first norm.
//
// Watching adds about a microsecond to each call on tensors of that size. Where they are small, only the launches that
// chains save can repay that.
#pragma once

#include <c10/core/GradMode.h>

#include <atomic>
#include <bit>

#include "operation.h"

namespace autotuned {

class NormSizes {
public:
    static inline std::atomic<bool> any = false;
    static inline int64_t large_bytes = 0;  // chain/aten.py gives it

    // For a size that is worth watching, as one is whose chain has just run.
    static void add(int64_t count) {
        unfused_calls(count).store(1, std::memory_order_relaxed);
        if (!any) any = true;
    }

    // While no chain runs, a size is watched only now and then. A search may end later, or a ban be lifted.
    static bool has(int64_t count) {
        const uint32_t calls = unfused_calls(count).load(std::memory_order_relaxed);
        return calls && (calls & (std::min(std::bit_floor(calls), LONGEST_PERIOD) - 1)) < TRIAL_CALLS;
    }

    // A small layer norm saves few launches, and has the size of most tensors in a transformer. In a job with ever new
    // sizes, no chain recurs enough to be searched.
    static void consider(const Operation& norm, const at::Tensor& x) {
        if (int64_t(x.nbytes()) >= large_bytes) add(x.numel());
        else if (auto& calls = unfused_calls(x.numel())) ++calls;
        else if (norm.kind != LAYER && small_++ < MOST_SMALL) add(x.numel());
    }

    static void clear() {
        for (auto& calls : unfused_calls_) calls.store(0, std::memory_order_relaxed);
        any = false, small_ = 0;
    }

private:
    static constexpr int64_t MOST_SMALL = 128;  // a model has a few dozen, its validation and last batches included
    static constexpr uint32_t TRIAL_CALLS = 512;  // enough for the few steps in which a deep model's chains are learnt
    static constexpr uint32_t LONGEST_PERIOD = 16 * TRIAL_CALLS;
    static inline std::atomic<int64_t> small_ = 0;
    static inline std::atomic<uint32_t> unfused_calls_[1 << 16];

    // Of norms with this size, since its last chain ran. It is 0 for a size that was never watched. Validation counts
    // apart, since its chains may win where training's lose.
    static std::atomic<uint32_t>& unfused_calls(int64_t count) {
        const bool trains = c10::GradMode::is_enabled() || in_backward();
        return unfused_calls_[mixed(0, 2 * count + trains) >> 48];
    }
};

}  // namespace autotuned
