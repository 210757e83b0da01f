// The calls that work element by element: each may follow a norm, or lead to one.
#pragma once

#include "launch.h"
#include "visit.h"

namespace autotuned {

class Link : JoiningCall {
public:
    using JoiningCall::JoiningCall;

    void run() {
        if (!read_arguments() || find_site().is_unsuitable) return run_unfused();
        if (follows(a_) && !raises_peak(a_, b_)) return follow(a_, b_);
        if (operation_.role == Role::ADDS && follows(b_) && !raises_peak(b_, a_)) return follow(b_, a_);
        if (!lead()) run_unfused();
    }

private:
    at::Tensor a_, b_, target_;  // what it reads, and in place what it writes
    at::ScalarType dtype_;       // of its result
    Activation activation_;

    bool read_arguments() {
        const Role role = operation_.role;
        if (operation_.in_place) target_ = stack_[0].toTensor();
        a_ = stack_[role == Role::COPIES && operation_.in_place].toTensor();
        if (role == Role::ADDS || role == Role::GATES) b_ = stack_[1].toTensor();
        dtype_ = role == Role::CASTS && stack_[1].isInt() ? stack_[1].toScalarType() : a_.scalar_type();
        if (role == Role::ADDS && operation_.in_place) forgive_accumulation();
        if (!guarded(a_) || (role == Role::CASTS && dtype_ == a_.scalar_type())) return false;
        for (const at::Tensor* other : {&b_, role == Role::COPIES ? &target_ : &b_}) {
            if (!other->defined()) continue;
            Cell* cell = guarded(*other);
            if (!cell || cell == cell_of(a_) || !are_aligned(*other, a_) || other->dtype() != a_.dtype()) return false;
        }
        if (role == Role::ADDS) return is(stack_[2], 1);
        return (role != Role::ACTIVATES && role != Role::GATES) || read_activation(&stack_[0] + 1 + b_.defined());
    }

    static bool is(const c10::IValue& number, double value) {
        return (number.isInt() || number.isDouble()) && number.toScalar().toDouble() == value;
    }

    bool read_activation(const c10::IValue* options) {
        switch (activation_.kind = operation_.kind) {
            case Activation::RELU: return operation_.role == Role::ACTIVATES || is(options[0], 0);
            case Activation::RELU6: return is(options[0], 0) && is(options[1], 6);
            case Activation::GELU: return activation_.kind += options[0].toStringView() == "tanh", true;
            case Activation::LEAKY_RELU:
                if (!options[0].isInt() && !options[0].isDouble()) return false;
                return activation_.leak = options[0].toScalar().toDouble(), true;
            default: return true;
        }
    }

    // The engine has only looked whether it alone holds the gradient that it is adding to.
    void forgive_accumulation() {
        Cell* cell = cell_of(a_);
        if (cell && cell->asked == Cell::STORAGE && in_backward() && storage_of(a_).use_count() == 1)
            cell->asked = 0;
    }

    Tail::Stage stage() const {
        const Role role = operation_.role;
        return role == Role::ADDS ? Tail::ADD : role == Role::CASTS ? Tail::CAST : Tail::ACTIVATION;
    }

    // Autograd clones the input of an activation in place, to save it.
    bool follows(const at::Tensor& operand) const {
        const Lineage& lineage = cell_of(operand)->lineage;
        if (!lineage.norm || !lineage.is_open || operation_.role == Role::GATES) return false;
        if (operation_.role == Role::COPIES && operation_.in_place) return false;
        return lineage.tail.last() < stage() && (!lineage.is_gradient || stage() == Tail::CAST);
    }

    // A fused add holds the norm's input, the residual and the result, where PyTorch's in place needs two tensors.
    // PyTorch has had three too if autograd saves that input, or the residual is older than the norm or comes from one.
    bool raises_peak(const at::Tensor& operand, const at::Tensor& residual) const {
        if (operation_.role != Role::ADDS || !operation_.in_place || operand.requires_grad()) return false;
        return cell_of(residual)->value > cell_of(operand)->value && !cell_of(residual)->lineage.norm;
    }

    void follow(const at::Tensor& operand, const at::Tensor& residual) {
        Cell& parent = *cell_of(operand);
        const bool is_clone = operation_.role == Role::COPIES;
        Lineage lineage = parent.lineage;
        if (is_clone) {
            lineage.is_open = false, lineage.is_inner = true;
        } else {
            if (stage() == Tail::ADD) lineage.tail.adds = true, lineage.kept.reset();
            else if (stage() == Tail::CAST) lineage.tail.cast = dtype_;
            else lineage.tail.activation = activation_;
            parent.lineage.is_open = false, parent.lineage.is_inner = true;
        }
        const std::shared_ptr<Site> norm = lineage.norm;
        const bool is_expected = parent.ahead && (is_clone || parent.ahead->tail.through(stage()) == lineage.tail);
        if (is_expected && is_still_valid(*parent.ahead) && site_->is_known()) {
            std::unique_ptr<Ahead> ahead = is_clone ? nullptr : std::move(parent.ahead);
            if (ahead && ahead->route) {
                cell_of(residual)->fill_for_stranger();
                launch_with_residual(*ahead, residual, norm);
            }
            Cell& cell = *cell_of(put_off(norm));
            if (ahead && ahead->tail == lineage.tail) cell.adopt(ahead->result);
            else cell.ahead = std::move(ahead);
            cell.lineage = std::move(lineage);
            if (stage() == Tail::ADD) keep_one_pending(*site_, stack_[0].toTensor());
        } else {
            if (parent.step) norm->blame();
            run_unfused({&parent});
            if (!learn(*site_, stack_, a_, dtype_)) return;
            cell_of(stack_[0].toTensor())->lineage = lineage;
        }
        if (is_clone) return;
        norm->seen = cell_of(stack_[0].toTensor())->lineage.tail;
        if (!operation_.in_place && parent.lineage.tail.adds && !operand.requires_grad())
            Visit::inner_sums.push_back(Watched::of(operand)->cell);
    }

    static bool is_still_valid(const Ahead& ahead) {
        return !ahead.route || (guarded(ahead.x) && cell_of(ahead.x)->value == ahead.x_value);
    }

    // False if no norm could absorb this call.
    bool lead() {
        const Role role = operation_.role;
        if (role == Role::ACTIVATES || (role != Role::CASTS && !in_backward()) || !site_->visit()) return false;
        Cell *parent = cell_of(a_), *saved = nullptr;
        const Head& head = parent->prefix.head;
        const bool is_next = role != Role::ADDS && !head.activation && !(role == Role::CASTS && head.cast_from);
        const bool continues = !head.convolves && (role == Role::COPIES || is_next);
        Prefix prefix = continues ? parent->prefix : Prefix();
        if (prefix.sites.size() >= MOST_LINKS) return false;
        if (prefix.sites.empty()) parent = nullptr;
        prefix.sites.push_back(site_);
        prefix.head.adds |= role == Role::ADDS;
        if (role == Role::CASTS) prefix.head.cast_from = a_.scalar_type();
        if (role == Role::GATES) {
            prefix.head.activation = activation_, prefix.head.reads_saved = !can_recompute(cell_of(b_)->lineage);
            if (const Lineage& read = cell_of(b_)->lineage; read.norm && read.tail.adds)
                read.norm->sum_is_saved = !read.tail.activation;
            if (!prefix.head.reads_saved) {
                saved = cell_of(b_), prefix.forward = saved->lineage;
                prefix.forward.norm->saved_is_needed = saved->lineage.is_inner;
            }
        }
        if (std::exchange(site_->is_wanted, false) && site_->is_known() && (!saved || prefix.forward.kept.defined())) {
            for (Cell* operand : {cell_of(a_), cell_of(b_)})
                if (operand && operand != parent && operand != saved) operand->fill_for_stranger();
            cell_of(put_off(site_))->prefix = std::move(prefix);
        } else {
            run_unfused({parent, saved, role == Role::COPIES ? cell_of(target_) : nullptr});
            if (learn(*site_, stack_, a_, dtype_)) cell_of(stack_[0].toTensor())->prefix = std::move(prefix);
        }
        return true;
    }

    bool can_recompute(const Lineage& saved) const {
        if (!saved.norm || saved.is_gradient || saved.tail.adds || saved.tail.cast) return false;
        return !saved.tail.activation || (saved.tail.activation == activation_ && activation_.keeps_sign());
    }

    // Leaves the call to its result's cell, and that result on the stack.
    const at::Tensor& put_off(const std::shared_ptr<Site>& culprit) {
        const at::Tensor before = operation_.in_place ? set_aside(target_) : at::Tensor();
        Step step{&operation_, culprit, std::move(stack_)};
        step.arguments[0] = a_.is_same(target_) ? before : alias_of(a_);
        if (b_.defined()) step.arguments[1] = alias_of(b_);
        if (operation_.role == Role::COPIES) step.arguments.resize(1);
        at::Tensor result = operation_.in_place ? target_ : hollow_like(a_, dtype_);
        defer(result, std::move(step));
        stack_.clear(), stack_.emplace_back(std::move(result));
        return stack_[0].toTensor();
    }

    // Moves a value, pending or in memory, out of a tensor that is to get another. Its readers move with it.
    static at::Tensor set_aside(const at::Tensor& tensor) {
        at::Tensor before = hollow_like(tensor, tensor.scalar_type());
        Cell& cell = *cell_of(tensor);
        if (cell.step) {
            for_operands(cell.step->arguments, [&](Cell& operand) {
                std::erase_if(operand.readers, [&](const auto& reader) { return reader.lock().get() == &cell; });
            });
            defer(before, std::move(*std::exchange(cell.step, nullptr)));
        } else {
            cell_of(before)->adopt(tensor);
        }
        for (const auto& reader : cell.pending_readers())
            for (c10::IValue& argument : reader->step->arguments)
                if (argument.isTensor() && cell_of(argument.toTensor()) == &cell)
                    argument = alias_of(before, argument.toTensor());
        cell_of(before)->readers = std::exchange(cell.readers, {});
        cell.ahead.reset(), cell.before_write();
        return before;
    }

    static constexpr size_t MOST_LINKS = 8;
};

}  // namespace autotuned
