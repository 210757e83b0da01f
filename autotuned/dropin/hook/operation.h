// An ATen operator as fusion sees it. dropin/links.py explains the roles, and fills this in.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/AutogradState.h>

namespace torch::autograd {
int get_current_graph_task_id();  // its header would double the time of the build
}

namespace autotuned {

inline bool in_backward() { return torch::autograd::get_current_graph_task_id() != -1; }

// Unlike `no_grad`, an autograd Function's forward also turns forward-mode gradients off.
inline bool in_function_forward() {
    const c10::AutogradState& state = c10::AutogradState::get_tls_state();
    return !state.get_fw_grad_mode() && !state.get_inference_mode();
}

enum class Role : int64_t {
    READS, VIEWS, ALLOCATES, SHARES, COPIES, CASTS, ADDS, ACTIVATES, GATES, CONVOLVES, NORM, NORM_GRADIENT
};

enum NormKind { BATCH, GROUP, LAYER };  // as in chain/problem.py

struct Part {
    Role role;
    int64_t kind;  // which activation, or which norm
    // The positions of a norm's arguments, or -1.
    int64_t x, dy, weight, bias, running_mean, running_var, mean, inv_std, training, momentum, eps;
};

// It is never freed, since a pending tensor may outlive the drop-in.
struct Operation : Part {
    int64_t place;
    bool in_place;
    c10::OperatorHandle aten;
    c10::KernelFunction next, boxed;  // the kernel that was there before, and fusion's own for a call that may join
    c10::DispatchKey key;
    std::optional<c10::RegistrationHandleRAII> registration;

    bool is_norm() const { return role >= Role::NORM; }
    bool may_use_cudnn() const {
        return role == Role::CONVOLVES || aten.operator_name().name.starts_with("aten::cudnn");
    }
};

inline at::Tensor tensor_at(const c10::Stack& stack, int64_t position) {
    return position >= 0 && stack[position].isTensor() ? stack[position].toTensor() : at::Tensor();
}

inline uint64_t mixed(uint64_t hash, uint64_t word) { return (hash ^ hash >> 29 ^ word) * 0x9E3779B97F4A7C15; }

}  // namespace autotuned
