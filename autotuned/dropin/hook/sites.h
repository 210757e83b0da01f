// What fusion has learnt about each place in the program. It only predicts: a wrong guess costs time, never a result.
#pragma once

#include <memory>
#include <unordered_map>

#include "operation.h"

namespace autotuned {

struct Activation {
    enum Kind : int64_t { NONE, RELU, RELU6, LEAKY_RELU, SILU, HARDSWISH, GELU, GELU_TANH };  // as in chain/problem.py
    int64_t kind = NONE;
    double leak = 0;

    bool operator==(const Activation&) const = default;
    explicit operator bool() const { return kind != NONE; }
    bool keeps_sign() const { return kind == RELU || (kind == LEAKY_RELU && leak >= 0); }
};

// The links that follow a norm, in their order.
struct Tail {
    enum Stage { NORM, ADD, ACTIVATION, CAST };
    bool adds = false;
    Activation activation;
    std::optional<at::ScalarType> cast;

    bool operator==(const Tail&) const = default;
    Stage last() const { return cast ? CAST : activation ? ACTIVATION : adds ? ADD : NORM; }
    Tail through(Stage stage) const {
        return {adds && stage >= ADD, stage >= ACTIVATION ? activation : Activation(),
                stage >= CAST ? cast : std::nullopt};
    }
};

// The links that lead to a norm, in their order. A forward pass has the convolution or the cast, and no other.
struct Head {
    bool convolves = false;
    bool adds = false;
    std::optional<at::ScalarType> cast_from;
    Activation activation;
    bool reads_saved = false;

    bool is_empty() const { return !adds && !cast_from && !activation; }
};

using Description = c10::SmallVector<int64_t, 64>;  // of a problem, for its planner

struct Cell;

// Calls are at the same site if they are alike, and so were the few before them, as in a branch predictor.
struct Site {
    // From the last time that PyTorch's kernel ran here, which thereby also accepted the arguments.
    struct Result {
        c10::DimVector sizes, strides;
        at::ScalarType dtype;

        static Result of(const at::Tensor& tensor) {
            return {c10::DimVector(tensor.sizes()), c10::DimVector(tensor.strides()), tensor.scalar_type()};
        }
    };
    std::vector<std::optional<Result>> results;
    bool is_unsuitable = false;  // its result is not laid out as its operand is

    bool is_wanted = false;  // of a link: the norm that it led to last time would have absorbed it
    at::Tensor token;        // has no elements, and tells a planner the device
    Description description;  // of a convolution
    std::weak_ptr<Cell> last;  // the result of its last deferred call

    // Of a norm.
    Tail seen, expected;
    Tail::Stage limit = Tail::CAST;  // something else needed the value at this stage, so the chain has to end there
    bool saved_is_needed = false;    // the backward pass can't recompute a value inside the chain
    // The activation's gradient reads the sum. `limit` holds for one visit, but many may come before a backward pass.
    bool sum_is_saved = false;

    bool is_known() const { return !results.empty() && !is_unsuitable; }

    // Counts a visit, and says whether the site may defer. One that keeps misleading us waits ever longer.
    bool visit() {
        if (pause_) return --pause_, false;
        if (++calm_ > FORGIVEN_AFTER) penalty_ = 0;
        return true;
    }
    void blame() {
        if (!pause_) pause_ = penalty_ = std::min(4 * penalty_ + 1, LONGEST_PAUSE);
        calm_ = 0, is_wanted = false;
    }

    static inline auto& sites = *new std::unordered_map<uint64_t, std::shared_ptr<Site>>;

    static std::shared_ptr<Site> of(const Operation& operation, const c10::Stack& arguments, uint64_t history) {
        uint64_t hash = mixed(mixed(1, history), operation.place);
        for (const c10::IValue& argument : arguments)
            if (!(operation.is_norm() && argument.isDouble())) hash = with(hash, argument);  // momentum may vary
        if (sites.size() >= MOST_SITES) sites.clear();
        auto& site = sites[hash];
        return site ? site : site = std::make_shared<Site>();
    }

private:
    static constexpr int64_t FORGIVEN_AFTER = 64, LONGEST_PAUSE = 1 << 14, MOST_SITES = 1 << 15;
    int64_t pause_ = 0, penalty_ = 0, calm_ = 0;

    static uint64_t with(uint64_t hash, const c10::IValue& argument) {
        if (argument.isList()) {
            for (const c10::IValue& item : argument.toListRef()) hash = with(hash, item);
        } else if (!argument.isTensor()) {
            hash = mixed(hash, argument.isNone() ? 0 : 1 + c10::IValue::hash(argument));
        } else if (const at::Tensor& tensor = argument.toTensor(); tensor.defined()) {
            hash = mixed(mixed(hash, int64_t(tensor.scalar_type())), std::hash<c10::Device>()(tensor.device()));
            for (int64_t size : tensor.sizes()) hash = mixed(hash, size);
            for (int64_t stride : tensor.strides()) hash = mixed(hash, stride);
        }
        return mixed(hash, 1);
    }
};

// How a value follows from a norm, whether or not it was deferred.
struct Lineage {
    std::shared_ptr<Site> norm;
    Tail tail;
    bool is_gradient = false;
    bool is_open = true;    // nothing has read it yet, so a link may follow
    bool is_inner = false;  // a link has, so a fused chain would not have written it
    uint64_t input = 0;     // identifies the norm's input, and how it was normalized
    at::Tensor kept;        // of a fused forward pass
};

// How a value may lead to a norm.
struct Prefix {
    c10::SmallVector<std::shared_ptr<Site>, 2> sites;
    Head head;
    Lineage forward;  // of the activation's input, if that is to be recomputed
};

}  // namespace autotuned
