// Whether the device has a backlog of work. Fusion saves the device time and costs the host some, so it rests while the
// device keeps up with the host.
//
// Now and then a norm marks the stream, and a later one looks whether the device has reached the mark. Neither waits.
#pragma once

#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>

#include <atomic>
#include <chrono>
#include <mutex>
#include <optional>
#include <random>

#include "streams.h"

namespace autotuned {

class Backlog {
public:
    // bridge.py gives these. Without a least backlog, fusion never rests.
    static inline std::chrono::nanoseconds least{0}, long_pause{0};

    // There is a doubt where the device falls behind without fusion, and keeps up with it.
    explicit Backlog(bool rests_in_doubt) : rests_in_doubt_(rests_in_doubt) {}

    bool is_resting() const { return is_resting_.load(std::memory_order_relaxed); }

    // At each call of a norm.
    void sample(c10::Device device) {
        const std::unique_lock lock(mutex_, std::try_to_lock);
        if (!least.count() || !lock || calls_to_skip_-- > 0) return;
        const Clock::time_point now = Clock::now();
        if ((mark_ && now < marked_at_ + least) || !is_on_default_stream(device)) return;
        const c10::DeviceGuard guard(device);  // an event would otherwise make a context on the current device
        const RelaxedCapture relaxed(device);
        if (!mark_) {
            mark_.emplace(device.type()).record(c10::Stream(c10::Stream::DEFAULT, device));
            marked_at_ = now;
            return;
        }
        const bool is_behind = !mark_->query();
        // A fixed interval could fall in step with the program, and always look just after it has waited for a result.
        mark_.reset(), calls_to_skip_ = random_() % MOST_CALLS_SKIPPED;
        // After a long pause, such as that wait or a search, any device has caught up.
        if (is_behind || now < marked_at_ + long_pause) count(is_behind);
    }

    void clear() {
        const std::lock_guard lock(mutex_);
        is_resting_ = false, samples_ = behind_ = rounds_ = least_rounds_ = 0;
    }

private:
    using Clock = std::chrono::steady_clock;
    static constexpr int64_t MOST_CALLS_SKIPPED = 64;
    static constexpr int64_t ROUND = 16, FEW = ROUND / 4, MANY = ROUND / 2;  // of samples
    static constexpr int64_t SHORT = 2, LONGEST_WAIT = 64;  // in rounds

    const bool rests_in_doubt_;
    std::atomic<bool> is_resting_ = false;
    std::mutex mutex_;
    std::optional<c10::Event> mark_;
    Clock::time_point marked_at_;
    std::minstd_rand random_;
    int64_t calls_to_skip_ = 0;
    int64_t samples_ = 0, behind_ = 0;  // in this round
    int64_t rounds_ = 0;                // since fusion last began or ended a rest
    int64_t least_rounds_ = 0;          // before the next trial

    void count(bool is_behind) {
        behind_ += is_behind;
        if (++samples_ < ROUND && !(is_resting() && behind_ == MANY)) return;
        const bool is_trial = is_resting() != rests_in_doubt_;
        const bool changes = (is_resting() ? behind_ == MANY : behind_ < FEW) && (is_trial || rounds_ >= least_rounds_);
        // A trial that is undone at once shows a doubt, so the next comes ever later.
        if (changes && is_trial) least_rounds_ = rounds_ < SHORT ? std::min(4 * least_rounds_ + 2, LONGEST_WAIT) : 0;
        if (changes) is_resting_ = !is_resting(), rounds_ = 0;
        else ++rounds_;
        samples_ = behind_ = 0;
    }
};

}  // namespace autotuned
