// The routes by their signatures. Any thread may be running one when Python replaces it.
#pragma once

#include <pthread.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <span>
#include <unordered_map>

#include "route.h"

namespace autotuned {

class Routes {
public:
    // It is never destroyed, since threads may still be calling operators when the process exits.
    static Routes& instance() {
        static Routes* routes = new Routes;
        return *routes;
    }

    std::shared_ptr<const Route> find(const Call& call) {
        uint64_t hash = call.hash();
        std::lock_guard lock(mutex_);
        auto found = by_hash_.find(hash);
        bool same = found != by_hash_.end() && std::ranges::equal(found->second->signature, std::span(call.words, call.length));
        return same ? found->second : nullptr;
    }

    // Once the route has gone and its last call has returned, `dropped` gives its number.
    void add(const Call& call, const int64_t* words, int64_t number, size_t capacity) {
        std::shared_ptr<const Route> route(new Route(call, words), [this, number](const Route* gone) {
            delete gone;
            std::lock_guard lock(mutex_);
            dropped_.push_back(number);
        });
        std::lock_guard lock(mutex_);
        if (by_hash_.size() >= capacity || *shared.epoch != epoch_) by_hash_.clear();
        epoch_ = *shared.epoch;
        by_hash_[call.hash()] = std::move(route);
    }

    int64_t dropped() {
        std::lock_guard lock(mutex_);
        if (dropped_.empty()) return 0;
        int64_t number = dropped_.back();
        dropped_.pop_back();
        return number;
    }

private:
    Routes() {
        // A child must not inherit the table in the middle of a change. It can't unlock its parent's mutex.
        pthread_atfork([] { instance().mutex_.lock(); }, [] { instance().mutex_.unlock(); },
                       [] { new (&instance().mutex_) std::recursive_mutex; });
    }

    std::recursive_mutex mutex_;
    std::unordered_map<uint64_t, std::shared_ptr<const Route>> by_hash_;
    std::vector<int64_t> dropped_;
    int64_t epoch_ = 0;
};

}  // namespace autotuned
