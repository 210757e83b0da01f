// A first look at a light operator's call. Most are turned away here, for less than it would cost to sign them.
#pragma once

#include <ATen/core/IListRef.h>
#include <ATen/core/Tensor.h>

#include "plan.h"

namespace autotuned {

class Glance {
public:
    template <class... Args>
    explicit Glance(const Args&... args) { (add(args), ...); }

    bool is_promising(const Traits& traits) const {
        if (!first_ || largest_bytes_ < traits.least_bytes) return false;
        return !(traits.skips_uniform && is_uniform_ && first_->is_non_overlapping_and_dense());
    }

private:
    template <class Other>
    void add(const Other&) {}

    void add(const at::ITensorListRef& tensors) {
        for (const at::Tensor& tensor : tensors) add(tensor);
    }

    void add(const at::Tensor& tensor) {
        if (!tensor.defined() || tensor.is_nested() || tensor.layout() != at::kStrided) return;
        if (tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides()) return;
        largest_bytes_ = std::max<int64_t>(largest_bytes_, tensor.numel() * tensor.itemsize());
        if (!first_) first_ = &tensor;
        else
            is_uniform_ &= tensor.dtype() == first_->dtype() && tensor.sizes() == first_->sizes() &&
                           tensor.strides() == first_->strides();
    }

    const at::Tensor* first_ = nullptr;
    int64_t largest_bytes_ = 0;
    bool is_uniform_ = true;
};

}  // namespace autotuned
