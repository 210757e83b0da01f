// A convolution in inference. It waits if, last time, a batch norm followed whose chain can be folded into it.
#pragma once

#include "launch.h"
#include "visit.h"

namespace autotuned {

class Convolution : JoiningCall {
public:
    enum Position { X, FILTERS, BIAS, STRIDE, PADDING, DILATION, TRANSPOSED, OUTPUT_PADDING, GROUPS };

    using JoiningCall::JoiningCall;

    void run() {
        if (!is_suitable()) return run_unfused();
        const bool is_wanted = site_->visit() && std::exchange(site_->is_wanted, false) && site_->is_known();
        if (is_wanted) visit_.sizes.add(x_.numel());  // so that the next x is watched
        if (is_wanted && guarded(x_)) {
            put_off();
        } else {
            describe();
            run_unfused();
            const at::Tensor& y = stack_[0].toTensor();
            if (!learn(*site_, stack_, y, x_.scalar_type()) || y.nbytes() < planner().traits.least_bytes) return;
            // A result that waits holds x in its own place, for as long as the program keeps it.
            if (x_.nbytes() > y.nbytes()) return;
        }
        cell_of(stack_[0].toTensor())->prefix = {{site_}, {.convolves = true}};
    }

private:
    const at::Tensor x_ = stack_[X].toTensor();

    static const Kernel& planner() { return *planners[CONVOLUTIONS]; }

    // It may run later, under other settings. None of those is less accurate than these are.
    bool is_suitable() {
        for (const Position position : {FILTERS, BIAS})
            if (const at::Tensor small = tensor_at(stack_, position); small.defined())
                if (!is_plain(small) || !small.is_non_overlapping_and_dense()) return false;
        if (!is_whole(x_) || stack_[TRANSPOSED].toBool()) return false;
        if (!find_site().token.defined()) site_->token = empty(x_, 0, 1, x_.scalar_type());
        const Call call(planner().traits, Call::WRITES_NONE, site_->token);
        return call.signable && (call.words[0] & Call::ENABLED) && (call.words[0] & Call::TF32);
    }

    // In the order that conv_chain/aten.py reads.
    void describe() {
        auto& words = site_->description;
        if (!words.empty()) return;
        words = {0, stack_[GROUPS].toInt(), tensor_at(stack_, BIAS).defined()};
        for (const at::Tensor& tensor : {x_, stack_[FILTERS].toTensor()})
            for (at::IntArrayRef list : {tensor.sizes(), tensor.strides()}) words.append(list.begin(), list.end());
        for (const Position position : {STRIDE, PADDING, DILATION})
            for (const c10::IValue& item : stack_[position].toListRef()) words.push_back(item.toInt());
        words[0] = words.size();
    }

    // The program may change its parameters at any time, so the step gets copies.
    void put_off() {
        Step step{&operation_, site_, stack_};
        for (const Position position : {FILTERS, BIAS})
            if (const at::Tensor small = tensor_at(stack_, position); small.defined())
                step.arguments[position] = small.clone();
        cell_of(x_)->fill_for_stranger();
        const Site::Result& like = *site_->results[0];
        step.arguments[X] = alias_of(x_), step.strides = like.strides;
        const at::Tensor y = hollow(x_, like.sizes, like.strides, like.dtype);
        defer(y, std::move(step)), keep_one_pending(*site_, y);
        stack_ = {y};
    }
};

}  // namespace autotuned
