// Finding and launching a chain's plan. operators/chain/problem.py gives its operands and stages.
#pragma once

#include "kernel.h"
#include "watched.h"

namespace autotuned {

// Python's, in the order of translation.py. Each takes a device's token and a description.
enum Planner { CHAINS, CONVOLUTIONS };
constexpr const char* PLANNER_NAMES[] = {"autotuned::plan_chain", "autotuned::plan_conv_chain"};
inline const Kernel* planners[2] = {};

// As program.py writes a route's results.
struct ChainPlan {
    struct Stage {
        void* plan;
        Launcher launcher;
    } stages[2];
    int64_t workspace;

    static const ChainPlan& of(const Route& route) { return *reinterpret_cast<const ChainPlan*>(route.results.data()); }

    void launch(int stage, const Arguments& arguments) const {
        const Outcome outcome = stages[stage].launcher(stages[stage].plan, &arguments);
        TORCH_CHECK(!outcome.failed, "autotuned could not launch a fused kernel: CUDA error ", outcome.status);
    }
};

constexpr double UNFUSED_HOST_SECONDS = 20e-6;  // its calls run apart from the planner's, so nothing times them

// The route of a chain for which a kernel of ours has won. Until then this counts the calls, and wakes Python.
inline std::shared_ptr<const Route> winning_route(Planner planner, const at::Tensor& token,
                                                  at::IntArrayRef description, int64_t nbytes) {
    const Kernel& kernel = *planners[planner];
    Call call(kernel.traits, Call::WRITES_NONE, token, description);
    call.nbytes = nbytes;
    Values values{call};
    const Verdict verdict(kernel, values);
    std::shared_ptr<const Route> route = verdict.route;
    if (verdict.action == Verdict::PYTHON) {
        const c10::DispatchKeySet keys = token.key_set();
        verdict.hand_over<int64_t, const at::Tensor&, at::IntArrayRef>(kernel, call, keys, token, description);
        route = Routes::instance().find(call);
    } else {
        verdict.finish(kernel, call, UNFUSED_HOST_SECONDS);
    }
    return route && route->is_current() && route->has_stages() ? route : nullptr;
}

// Of a watched tensor that is in memory.
inline uintptr_t address_of(const at::Tensor& tensor) {
    return tensor.defined() ? reinterpret_cast<uintptr_t>(storage_of(tensor).data()) : 0;
}

constexpr int RESIDUAL_SLOT = 1, Y_SLOT = 6;

inline void launch_with_residual(Ahead& ahead, const at::Tensor& residual, const std::shared_ptr<Site>& norm) {
    const at::ScalarType dtype = ahead.tail.cast.value_or(residual.scalar_type());
    ahead.result = empty(residual, residual.sizes(), residual.strides(), dtype);
    ahead.arguments.pointers[RESIDUAL_SLOT] = address_of(residual);
    ahead.arguments.pointers[Y_SLOT] = address_of(ahead.result);
    ChainPlan::of(*ahead.route).launch(1, ahead.arguments);
    cell_of(ahead.x)->mark_late(norm);
    ahead.route = nullptr, ahead.x.reset(), ahead.workspace.reset();
}

}  // namespace autotuned
