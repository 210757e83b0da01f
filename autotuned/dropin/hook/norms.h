// A norm's call, forward or backward. It absorbs the links that are pending before it, and runs those that are expected
// after it ahead of their calls. Only a residual has to be waited for.
#pragma once

#include "convolution.h"

namespace autotuned {

class Norm : JoiningCall {
public:
    using JoiningCall::JoiningCall;

    void run() {
        if (!read_arguments() || find_site().is_unsuitable) return run_unfused();
        const bool is_steady = predict() && site_->is_known();
        const bool is_chain = tail_.last() != Tail::NORM || source_ || !prefix_.head.is_empty();
        Cell *cast = source_ ? cell_of(x_) : nullptr, *gradient = prefix_.head.is_empty() ? nullptr : cell_of(dy_);
        if (is_steady && (folds() || (is_chain && find_route() && gather()))) launch();
        else run_unfused({cast, gradient});
        if (!has_launched_ && !learn(*site_, stack_, x_, x_.scalar_type())) return;
        if (writes_g()) cell_of(dy_)->prefix = {};  // a fused chain writes it too, so others may read it
        Lineage& lineage = cell_of(stack_[0].toTensor())->lineage = {site_, {}, is_gradient_};
        if (!is_gradient_ && is_training_) lineage.input = input(count(site_->results[1])), lineage.kept = kept_;
    }

private:
    const at::Tensor x_ = given(operation_.x), dy_ = given(operation_.dy);
    const bool is_gradient_ = operation_.role == Role::NORM_GRADIENT;
    bool is_training_ = true, has_launched_ = false;
    std::shared_ptr<Site> cast_site_;
    std::optional<at::ScalarType> source_;  // what x was cast from
    Prefix prefix_;                         // dy's
    Tail tail_;
    std::shared_ptr<const Route> route_;
    at::Tensor read_x_, read_dy_, other_, saved_, kept_, filters_, filter_bias_;  // what the kernels take
    bool owns_gradients_ = true;

    at::Tensor given(int64_t position) const { return tensor_at(stack_, position); }
    std::array<int64_t, 6> small_positions() const {
        const Operation& o = operation_;
        return {o.weight, o.bias, o.running_mean, o.running_var, o.mean, o.inv_std};
    }
    bool writes_g() const { return prefix_.head.adds || prefix_.head.reads_saved; }
    bool recomputes() const { return prefix_.head.activation && !prefix_.head.reads_saved; }

    bool read_arguments() {
        if (operation_.training >= 0) is_training_ = stack_[operation_.training].toBool();
        if (!guarded(x_) || (is_gradient_ && !is_training_)) return false;
        for (int64_t position : small_positions())
            if (at::Tensor small = given(position); small.defined())
                if (!is_plain(small) || !small.is_contiguous() || small.device() != x_.device()) return false;
        if (const Prefix& before = cell_of(x_)->prefix; before.head.cast_from && !before.head.activation)
            source_ = before.head.cast_from, cast_site_ = before.sites.back();
        if (!is_gradient_) return stack_[operation_.eps].toDouble() >= NEGLIGIBLE;
        if (!guarded(dy_) || cell_of(dy_) == cell_of(x_)) return false;
        if (!are_aligned(dy_, x_) || dy_.dtype() != x_.dtype()) return false;
        prefix_ = cell_of(dy_)->prefix;
        return !recomputes() || prefix_.forward.input == input(given(operation_.mean).numel());
    }

    // A forward pass's `kept` serves a backward pass that agrees with it on all of this.
    uint64_t input(int64_t statistics) const {
        uint64_t hash = mixed(mixed(mixed(1, cell_of(x_)->value), operation_.kind), statistics);
        for (int64_t size : x_.sizes()) hash = mixed(hash, size);
        for (int64_t stride : x_.strides()) hash = mixed(hash, stride);
        return hash;
    }

    static int64_t count(const std::optional<Site::Result>& result) {
        return result ? c10::multiply_integers(result->sizes) : 0;
    }

    // What followed the last two visits is expected to follow this one.
    bool predict() {
        tail_ = std::exchange(site_->seen, {}).through(std::exchange(site_->limit, Tail::CAST));
        if (site_->sum_is_saved && c10::GradMode::is_enabled()) tail_ = tail_.through(Tail::ADD);
        const bool is_repeated = std::exchange(site_->expected, tail_) == tail_;
        site_->saved_is_needed &= is_repeated;
        return site_->visit() && is_repeated;
    }

    // In the order that chain/aten.py reads.
    void describe(Description& words) const {
        const Head& head = prefix_.head;
        auto dtype = [&](std::optional<at::ScalarType> other) { return int64_t(other.value_or(x_.scalar_type())); };
        words.append({operation_.kind, is_gradient_, is_training_});
        words.append({dtype({}), dtype(source_), dtype(tail_.cast), dtype(head.cast_from)});
        words.append({head.adds || tail_.adds, head.activation.kind + tail_.activation.kind, head.reads_saved});
        auto add = [&](int64_t count, at::ScalarType type, const void* address) {
            words.push_back(count << 9 | (reinterpret_cast<uintptr_t>(address) % 16 == 0) << 8 | int64_t(type));
        };
        for (int64_t position : small_positions()) {
            const at::Tensor small = given(position);
            if (small.defined()) add(small.numel(), small.scalar_type(), small.const_data_ptr());
            else words.push_back(0);
        }
        const auto& results = site_->results;
        for (size_t i = 1; i <= 3; ++i) {
            if (i < results.size() && results[i]) add(count(results[i]), results[i]->dtype, nullptr);
            else words.push_back(0);
        }
        for (at::IntArrayRef list : {x_.sizes(), x_.strides()}) words.append(list.begin(), list.end());
    }

    void ask(Planner planner, Description words) {
        if (!site_->token.defined()) site_->token = empty(x_, 0, 1, at::kFloat);
        describe(words);
        const at::Tensor token = site_->token;
        lock_.without([&] { route_ = winning_route(planner, token, words, 2 * x_.nbytes()); });
    }

    // True if x is a pending convolution that can take the whole chain in. That may then wait next time too.
    bool folds() {
        Cell& cell = *cell_of(x_);
        if (is_training_ || !cell.prefix.head.convolves) return false;
        const std::shared_ptr<Site> convolution = std::exchange(cell.prefix, {}).sites.back();
        ask(CONVOLUTIONS, convolution->description);
        if (!(convolution->is_wanted = bool(route_)) || !guarded(x_) || !cell.step) return false;
        if (cell.step->operation->role != Role::CONVOLVES) return false;
        const c10::Stack& arguments = cell.step->arguments;
        const Site::Result& result = *convolution->results[0];
        if (!x_.sizes().equals(result.sizes) || !x_.strides().equals(result.strides)) return false;
        read_x_ = arguments[Convolution::X].toTensor();
        filters_ = tensor_at(arguments, Convolution::FILTERS), filter_bias_ = tensor_at(arguments, Convolution::BIAS);
        cell_of(read_x_)->mark_late(convolution);
        return true;
    }

    // Also tells the links before it, and a gradient's forward pass, that they may count on it next time.
    bool find_route() {
        ask(CHAINS, {});
        if (!route_ || site_->saved_is_needed) return false;
        if (cast_site_ && !is_gradient_) cast_site_->is_wanted = true;
        for (const auto& site : prefix_.sites) site->is_wanted = true;
        if (recomputes()) prefix_.forward.norm->saved_is_needed = false;
        return true;
    }

    // The step that is to make `tensor`, which gives way to that step's first operand. Null unless it has this role.
    const Step* step_into(const at::Tensor*& tensor, Role role) {
        const Step* step;
        do {
            if (!cell_of(*tensor)->step) return nullptr;
            step = &*cell_of(*tensor)->step;
            if (step->operation->role != role && step->operation->role != Role::COPIES) return nullptr;
            if (tensor != &dy_) owns_gradients_ &= is_ours_alone(*tensor);
            tensor = &step->arguments[0].toTensor();
        } while (step->operation->role != role);
        return step;
    }

    static bool is_ours_alone(const at::Tensor& tensor) {
        return tensor.use_count() == 1 && storage_of(tensor).use_count() == 1;
    }

    // False unless the links that were described are all still pending.
    bool gather() {
        const at::Tensor *x = &x_, *dy = &dy_, *other = nullptr;
        if (!guarded(x_) || (source_ && !step_into(x, Role::CASTS))) return false;
        if (is_gradient_) {
            const Head& head = prefix_.head;
            const Step* step = nullptr;
            owns_gradients_ = writes_g();
            if (prefix_.sites.empty()) cell_of(dy_)->fill_for_stranger();
            if (!guarded(dy_) || (head.activation && !(step = step_into(dy, Role::GATES)))) return false;
            if (head.reads_saved) saved_ = step->arguments[1].toTensor();
            if (head.cast_from && !step_into(dy, Role::CASTS)) return false;
            if (head.adds && !(step = step_into(dy, Role::ADDS))) return false;
            if (head.adds) other = &step->arguments[1].toTensor();
            while (step_into(dy, Role::COPIES)) {}
            owns_gradients_ &= is_ours_alone(*dy) && (!other || is_ours_alone(*other));
        }
        read_x_ = *x, read_dy_ = *dy, other_ = other ? *other : at::Tensor();
        for (const at::Tensor* read : {&read_x_, &read_dy_, &other_, &saved_}) {
            Cell* cell = cell_of(*read);
            const bool is_direct = read->is_same(x_) || read->is_same(dy_);
            if (cell && is_direct) cell->note_stranger();
            if (cell) cell->fill();
            if (cell && !is_direct) cell->mark_late(read == &read_x_ ? cast_site_ : prefix_.sites.back());
        }
        return true;
    }

    at::Tensor allocate(const std::optional<Site::Result>& like) const {
        return like ? empty(x_, like->sizes, like->strides, like->dtype) : at::Tensor();
    }

    // A gradient that nothing else refers to lends its memory, which keeps the peak at the unfused sequence's.
    at::Tensor like_x(at::ScalarType dtype, const at::Tensor& spare) const {
        bool is_spare = is_gradient_ && owns_gradients_ && spare.defined() && spare.scalar_type() == dtype;
        return is_spare ? spare : empty(x_, x_.sizes(), x_.strides(), dtype);
    }

    uintptr_t address(int64_t position, bool is_written = false) const {
        const at::Tensor small = given(position);
        if (!small.defined()) return 0;
        return reinterpret_cast<uintptr_t>(is_written ? small.mutable_data_ptr() : small.const_data_ptr());
    }

    // As the problems of chain/ and conv_chain/ order them.
    Arguments operands(const at::Tensor& out, const at::Tensor& first, const at::Tensor& second,
                       const at::Tensor& g) const {
        const Operation& o = operation_;
        const auto at = address_of;
        Arguments arguments = is_gradient_
            ? Arguments{{at(read_dy_), at(other_), at(recomputes() ? prefix_.forward.kept : saved_), at(read_x_),
                         address(o.mean), address(o.inv_std), address(o.weight), at(out), at(first), at(second), at(g),
                         at(kept_)}}
            : Arguments{{at(read_x_), 0, address(o.running_mean, is_training_), address(o.running_var, is_training_),
                         address(o.weight), address(o.bias), at(out), at(first), at(second), at(kept_), at(filters_),
                         at(filter_bias_)}};
        auto scalar = [&](int64_t position) { return position < 0 ? 0 : stack_[position].toDouble(); };
        const double eps = scalar(o.eps), leak = prefix_.head.activation.leak + tail_.activation.leak;
        using Scalars = std::array<double, MOST_SCALARS>;
        std::ranges::copy(filters_.defined() ? Scalars{1, 1, leak, eps} : Scalars{scalar(o.momentum), eps, leak},
                          arguments.scalars);
        arguments.pointer_count = MOST_POINTERS, arguments.scalar_count = MOST_SCALARS;
        return arguments;
    }

    void launch() {
        const Operation& o = operation_;
        const ChainPlan& plan = ChainPlan::of(*route_);
        c10::Stack results(site_->results.size());
        for (size_t i = 1; i < results.size(); ++i) results[i] = allocate(site_->results[i]);
        const int64_t means = is_gradient_ ? given(o.mean).numel() : count(site_->results[1]);
        const int64_t statistics = o.kind == BATCH ? x_.size(1) : means;
        const int64_t channels = o.kind == LAYER ? x_.numel() / statistics : x_.size(1);
        const int64_t kept_count = 2 * channels + (is_training_ ? 2 : 3) * statistics;
        if (!is_gradient_ || tail_.cast) kept_ = empty(x_, kept_count, 1, at::kFloat);
        const at::Tensor workspace = plan.workspace ? empty(x_, plan.workspace, 1, at::kByte) : at::Tensor();
        const at::Tensor out = tail_.adds ? at::Tensor() : like_x(tail_.cast.value_or(x_.scalar_type()), other_);
        const at::Tensor g = writes_g() ? like_x(x_.scalar_type(), read_dy_) : at::Tensor();
        Arguments arguments = operands(out, results[1].toTensor(), results[2].toTensor(), g);
        arguments.workspace = address_of(workspace);
        plan.launch(0, arguments);
        route_->count(), has_launched_ = true;

        if (g.defined()) cell_of(dy_)->adopt(g), cell_of(dy_)->mark_late(prefix_.sites.back());
        const at::Tensor result = hollow_like(x_, x_.scalar_type());
        if (tail_.last() == Tail::NORM) {
            cell_of(result)->adopt(out);
        } else {
            defer(result, step(channels, statistics));
            cell_of(result)->ahead = std::make_unique<Ahead>(
                tail_.adds ? Ahead{tail_, {}, route_, arguments, alias_of(read_x_), cell_of(read_x_)->value, workspace}
                           : Ahead{tail_, out});
        }
        results[0] = result, stack_ = std::move(results);
    }

    // This call again, but with no running statistics to update.
    Step step(int64_t channels, int64_t statistics) const {
        Step step{&operation_, site_, stack_, kept_};
        step.arguments[operation_.x] = alias_of(x_);
        if (is_gradient_) step.arguments[operation_.dy] = alias_of(dy_);
        const int64_t means = 2 * channels;
        const int64_t offsets[] = {0, channels, is_training_ ? -1 : means, is_training_ ? -1 : means + 2 * statistics,
                                   means, means + statistics};
        for (const int64_t* offset = offsets; int64_t position : small_positions()) {
            if (const at::Tensor small = given(position); small.defined()) {
                step.arguments[position] = c10::IValue();
                if (*offset >= 0) step.copies.push_back({position, *offset, Site::Result::of(small)});
            }
            ++offset;
        }
        return step;
    }

    static constexpr double NEGLIGIBLE = 1e-30;
};

}  // namespace autotuned
