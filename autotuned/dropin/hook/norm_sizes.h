// The counts of elements that large norms have had. Only such results are watched, and none before the first of them.
//
// Watching tensors and holding calls back take the host longer than the launches that a chain saves. Only a large
// chain repays that, by the passes over memory that it saves, and only in a job that waits for the device.
#pragma once

#include <c10/core/GradMode.h>

#include <atomic>

#include "backlog.h"
#include "operation.h"

namespace autotuned {

class NormSizes {
public:
    static inline std::atomic<bool> any = false;
    static inline int64_t large_bytes = 0;  // chain/aten.py gives it
    const bool trains;

    // Inference has its own. It keeps another pace, and also watches the inputs of convolutions, which may be small.
    static NormSizes& current() { return both_[c10::GradMode::is_enabled() || in_backward()]; }

    bool watches() const { return has_any_.load(std::memory_order_relaxed) && !backlog_.is_resting(); }
    bool has(int64_t count) const { return is_watched_[place(count)].load(std::memory_order_relaxed) && watches(); }

    void add(int64_t count) {
        is_watched_[place(count)].store(true, std::memory_order_relaxed);
        if (!has_any_) has_any_ = any = true;
    }

    // For each norm's input. Small ones sample too, since the large ones may all lie in one short part of a step.
    void consider(const at::Tensor& x) {
        if (int64_t(x.nbytes()) >= large_bytes) add(x.numel());
        if (has_any_) backlog_.sample(x.device());
    }

    static void clear() {
        for (NormSizes* sizes : {both_, both_ + 1}) {
            for (auto& flag : sizes->is_watched_) flag.store(false, std::memory_order_relaxed);
            sizes->has_any_ = false, sizes->backlog_.clear();
        }
        any = false;
    }

private:
    static NormSizes* const both_;
    std::atomic<bool> has_any_, is_watched_[1 << 16];
    Backlog backlog_;

    // Fused training takes the host about as long as PyTorch alone does, but fused inference takes it longer.
    explicit NormSizes(bool trains) : trains(trains), backlog_(/*rests_in_doubt=*/!trains) {}

    static size_t place(int64_t count) { return mixed(0, count) >> 48; }
};

// They are never destroyed, since the driver that has their marks may be gone when the process exits.
inline NormSizes* const NormSizes::both_ = new NormSizes[2]{NormSizes(false), NormSizes(true)};

}  // namespace autotuned
