// The choice of attention's backend. PyTorch's own code prepares the arguments and runs whichever is chosen.
//
// It asks for the choice through a function pointer and not the dispatcher, so that pointer is what we replace.
#pragma once

#include <ATen/SavedTensorHooks.h>
#include <ATen/native/transformers/attention.h>
#include <c10/core/GradMode.h>

#include "kernel.h"
#include "operation.h"

namespace autotuned {

// Backends save different tensors and drop different elements. So a checkpointed block must be recomputed by the one
// that ran it first, and so must a pass that the program repeats on the same random numbers. The backend of such a
// call therefore changes only after a step, and with no recomputation to come.
class Repeats {
public:
    // A call is hashed with the program's settings and without them.
    struct Hashes { uint64_t whole, arguments; };

    int64_t first_run(Hashes call, int64_t wanted, bool may_be_recomputed) {
        std::lock_guard lock(mutex_);
        auto [found, is_new] = held_.try_emplace(call.whole);
        Held& held = found->second;
        if (is_new || (held.to_recompute == 0 && held.step != *shared.step)) held.backend = wanted;
        held.step = *shared.step, held.to_recompute += may_be_recomputed;
        if (may_be_recomputed) latest_[call.arguments] = &held;
        return held.backend;
    }

    // The backward pass may run outside the block that restricted the forward pass's backends.
    int64_t recomputation(Hashes call, int64_t otherwise) {
        std::lock_guard lock(mutex_);
        auto latest = latest_.find(call.arguments);
        if (latest == latest_.end()) return otherwise;
        auto same = held_.find(call.whole);
        Held& held = same != held_.end() && same->second.to_recompute > 0 ? same->second : *latest->second;
        --held.to_recompute;
        return held.backend;
    }

private:
    struct Held { int64_t backend, to_recompute, step; };
    std::mutex mutex_;
    std::unordered_map<uint64_t, Held> held_;
    std::unordered_map<uint64_t, Held*> latest_;
};

class Attention {
public:
    using Mask = const std::optional<at::Tensor>&;
    using Tensor = const at::Tensor&;

    static void take_over(Kernel& kernel) {
        kernel_ = &kernel, is_on = true;
        at::native::_fused_sdp_choice_stub.set_cuda_dispatch_ptr(choose);
    }

    // The pointer stays ours when the drop-in is disabled, for the sake of the recomputations that are still to come.
    static inline volatile bool is_on = false;

private:
    static constexpr int64_t CUDNN = int64_t(at::SDPBackend::cudnn_attention);
    static inline const Kernel* kernel_;
    static inline Repeats& repeats_ = *new Repeats;

    template <class... Args>
    static int64_t decide(Tensor q, Tensor k, Tensor v, Mask mask, Args... rest) {
        const Kernel& kernel = *kernel_;
        const c10::DispatchKeySet keys(c10::DispatchKey::CUDA);
        int64_t stock = kernel.stock.call<int64_t, Tensor, Tensor, Tensor, Mask, Args...>(kernel.aten, keys, q, k, v,
                                                                                          mask, rest...);
        if (!is_plain(q) || !is_plain(k) || !is_plain(v)) return stock;
        if (mask && (!is_plain(*mask) || mask->requires_grad())) return stock;
        Call call(kernel.traits, Call::WRITES_NONE, q, k, v, mask, rest...);
        if (!call.signable) return stock;

        // A reentrant checkpoint first runs in a Function's forward.
        const bool in_backward = autotuned::in_backward();
        bool may_be_checkpointed =
            in_backward || in_function_forward() || !at::SavedTensorDefaultHooks::get_tls_state().stack.empty();
        bool is_recorded = c10::GradMode::is_enabled() && (q.requires_grad() || k.requires_grad() || v.requires_grad());
        bool may_be_repeated = may_be_checkpointed || std::get<0>(std::tie(rest...)) > 0;  // or has dropout
        const int64_t header = std::exchange(call.words[0], stock);
        const uint64_t of_arguments = call.hash();
        call.words[0] = header | (allowed() | stock << 3) << 32;
        if (may_be_repeated || is_recorded) call.words[0] |= Call::DIFFERENTIATED;
        const Repeats::Hashes hashes{call.hash(), of_arguments};
        if (in_backward) return repeats_.recomputation(hashes, stock);

        int64_t wanted = stock;
        if (is_on) {
            Values values{call};
            // Planning the call takes a hundredth of the time that cuDNN takes to plan a new length.
            const Verdict verdict(kernel, values, stock == CUDNN);
            if (verdict.action == Verdict::PYTHON) {
                wanted = verdict.hand_over<int64_t, Tensor, Tensor, Tensor, Mask, Args...>(kernel, call, keys, q, k, v,
                                                                                           mask, rest...);
            } else {
                if (verdict.route && !verdict.route->results.empty()) wanted = verdict.route->results[0];
                verdict.finish(kernel, call);
            }
        }
        return may_be_repeated ? repeats_.first_run(hashes, wanted, may_be_checkpointed) : wanted;
    }

    static int64_t choose(Tensor q, Tensor k, Tensor v, Mask mask, double dropout, bool causal,
                          std::optional<double> scale, bool grouped) {
        return decide(q, k, v, mask, dropout, causal, scale, grouped);
    }

    // This runs above the dispatcher, so it also meets subclasses, and the wrappers of vmap and of the compiler.
    static bool is_plain(Tensor tensor) {
        using Key = c10::DispatchKey;
        constexpr c10::DispatchKeySet WRAPPED(
            {Key::Python, Key::Functionalize, Key::FuncTorchBatched, Key::FuncTorchGradWrapper, Key::Batched});
        return tensor.defined() && !tensor.key_set().has_any(WRAPPED);
    }

    static int64_t allowed() {
        auto& context = at::globalContext();
        return context.userEnabledFlashSDP() | context.userEnabledMemEfficientSDP() << 1 |
               context.userEnabledCuDNNSDP() << 2;
    }
};

}  // namespace autotuned
