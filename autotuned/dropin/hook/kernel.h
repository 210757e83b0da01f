// An operator that the hook has taken, and the decision about each of its calls.
#pragma once

#include <c10/core/GradMode.h>
#include <c10/util/ScopeExit.h>

#include "operation.h"
#include "routes.h"

namespace autotuned {

// PyTorch hands out a registered kernel only for boxed calls, which cost more than our whole budget for a call that
// we decline. An explicit instantiation may name a private member, so this gets at the unboxed kernel inside.
const c10::KernelFunction& inside(const c10::SafeKernelFunction&);
template <auto member>
struct Opener {
    friend const c10::KernelFunction& inside(const c10::SafeKernelFunction& kernel) { return kernel.*member; }
};
template struct Opener<&c10::SafeKernelFunction::kernel_>;

constexpr int64_t MOST_SIGNATURES_OF_A_MODEL = 256;  // a job that has more of one operator has sizes that vary

// One operator on one platform. It is never freed, since a call may still be using it when the drop-in is disabled.
struct Kernel {
    Traits traits;
    c10::OperatorHandle aten;
    c10::KernelFunction python, stock;
    void* volatile counters = nullptr;
    mutable std::atomic<int64_t> signatures = 0;  // that it has met
    mutable std::atomic<bool> has_run_ours = false;
    std::optional<c10::RegistrationHandleRAII> registration;

    bool has_given_up() const {
        return traits.skips_varying && signatures > MOST_SIGNATURES_OF_A_MODEL && !has_run_ours;
    }
    c10::DispatchKey key() const { return traits.gpu ? c10::DispatchKey::CUDA : c10::DispatchKey::CPU; }
    c10::KernelFunction registered(c10::DispatchKey at) const {
        return inside(aten.getComputedKernelForDispatchKey(at));
    }
};

// The call that this thread is handing to Python.
struct Handover {
    const Call& call;
    void* sighting;
    bool wants_stand_in, has_stand_in;
};
inline thread_local const Handover* current = nullptr;

constexpr double GPU_BYTES_A_SECOND = 1e12;  // of a call's tensors, since the host's time there says little

// Whether a light operator's call shows that a forward pass has run. Optimizers call them too, with gradients off.
// They are off in a Function's forward as well, as in torch.compile. Since an optimizer may use a Function, one counts
// only once a backward pass follows.
inline bool shows_forward_pass() {
    static std::atomic<bool> function_has_run = false;
    if (c10::GradMode::is_enabled()) return true;
    if (in_backward()) return function_has_run && function_has_run.exchange(false);
    if (!function_has_run && in_function_forward()) function_has_run = true;
    return false;
}

// What to do with a call, all of which is the same for every operator.
struct Verdict {
    enum Action { STOCK, RESULTS, PYTHON } action = STOCK;
    std::shared_ptr<const Route> route;
    Sighted sighted{};
    bool wants_stand_in = false;

    // A call that `needs_route` is planned at first sight.
    Verdict(const Kernel& kernel, Values& values, bool needs_route = false) {
        const Call& call = values.call;
        const Traits& traits = kernel.traits;
        if (traits.is_light ? shows_forward_pass() : traits.is_forward) *shared.forward_has_run = 1;
        if (!call.signable) return;
        route = Routes::instance().find(call);
        bool stale = route && !route->is_current();
        if (!route || stale || route->watched) {
            sighted = shared.sight(shared.sightings, call.words, call.length, route && !stale);
            // Neither a right result nor a repeatable one may depend on how often the call has been seen.
            needs_route |= traits.gpu && call.words[0] & Call::REPEATABLE && call.nbytes >= shared.large_bytes;
            needs_route |= traits.stock_may_be_wrong && call.flags_are_on;
            if (sighted.wakes || stale || (needs_route && !route) || !kernel.counters) action = PYTHON;
            bool varies = sighted.is_new && ++kernel.signatures > MOST_SIGNATURES_OF_A_MODEL;
            bool is_free = (call.words[0] & (Call::ENABLED | Call::REPEATABLE)) == Call::ENABLED;
            if (varies && traits.has_stand_in && is_free && !route && action != PYTHON)
                wants_stand_in = true, action = PYTHON;
        }
        if (route && action != PYTHON) {
            if (route->runs_ours()) action = route->run(values) ? RESULTS : PYTHON;
            if (action == RESULTS && !kernel.has_run_ours) kernel.has_run_ours = true;
            if (action != PYTHON && !route->has_stages()) route->count();
        }
        if (action == PYTHON && keeps_out_of_python) action = STOCK;
    }

    template <class Result, class... Args>
    Result hand_over(const Kernel& kernel, const Call& call, c10::DispatchKeySet keys, Args... args) const {
        const Handover handover{call, sighted.sighting, wants_stand_in, route && route->is_stand_in()};
        const Handover* outer = std::exchange(current, &handover);
        auto restore = c10::make_scope_exit([outer] { current = outer; });
        return kernel.python.template call<Result, Args...>(kernel.aten, keys, args...);
    }

    void finish(const Kernel& kernel, const Call& call, double least_seconds = 0) const {
        if (!sighted.sighting) return;
        unsigned counted = (1u << kernel.traits.masked_parts) - 1;
        int problems = route && !route->is_stand_in() ? 0 : counted ? std::popcount(call.mask & counted) : 1;
        if (kernel.traits.gpu) least_seconds = std::max(least_seconds, call.nbytes / GPU_BYTES_A_SECOND);
        shared.note_stock_call(sighted, least_seconds, kernel.counters, problems);
    }

    // Puts our results in the place of PyTorch's, or of nothing.
    void fill(Values& values, std::initializer_list<at::Tensor*> results) const {
        const int64_t* value = route->results.data();
        for (at::Tensor* result : results) {
            if (*value >= 0) *result = std::move(values.made[*value - values.call.count]);
            ++value;
        }
    }

    // An argument for PyTorch's kernel, where a mask asks it only for the results that we have not made.
    template <class Argument>
    const Argument& rest(const Argument& argument) const { return argument; }
    template <size_t N>
    std::array<bool, N> rest(std::array<bool, N> wanted) const {
        for (size_t i = 0; i < N && action == RESULTS; ++i) wanted[i] &= route->results[i] < 0;
        return wanted;
    }
};

}  // namespace autotuned
