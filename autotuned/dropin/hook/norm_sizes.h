// The counts of elements that norms have had. Only such results are watched, and none before the first norm.
#pragma once

#include <atomic>

#include "operation.h"

namespace autotuned {

class NormSizes {
public:
    static inline std::atomic<bool> any = false;
    static inline int64_t large_bytes = 0;  // chain/aten.py gives it

    static void add(int64_t count) { word(count) |= bit(count), any = true; }
    static bool has(int64_t count) { return word(count).load(std::memory_order_relaxed) & bit(count); }

    // Watching adds about a microsecond to each call on tensors of that size. Where they are small, only the launches
    // that chains save can repay that. A layer norm saves few, and has the size of most tensors in a transformer. In a
    // job with ever new sizes, no chain recurs enough to be searched.
    static void consider(const Operation& norm, const at::Tensor& x) {
        if (has(x.numel())) return;
        if (int64_t(x.nbytes()) >= large_bytes || (norm.kind != LAYER && small_++ < MOST_SMALL)) add(x.numel());
    }

    static void clear() {
        for (auto& word : words_) word = 0;
        any = false, small_ = 0;
    }

private:
    static constexpr int64_t MOST_SMALL = 128;  // a model has a few dozen, its validation and last batches included
    static inline std::atomic<int64_t> small_ = 0;
    static inline std::atomic<uint64_t> words_[1024];

    static std::atomic<uint64_t>& word(int64_t count) { return words_[mixed(0, count) >> 54]; }
    static uint64_t bit(int64_t count) { return uint64_t(1) << (mixed(0, count) >> 48 & 63); }
};

}  // namespace autotuned
