// How the calls of one signature run. program.py writes what the constructor reads.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty_strided_ops.h>

#include <bit>
#include <vector>

#include "plan.h"
#include "signature.h"

namespace autotuned {

inline c10::DispatchKeySet keys_of(c10::Device device) {
    return c10::DispatchKeySet(device.is_cuda() ? c10::DispatchKey::CUDA : c10::DispatchKey::CPU);
}

inline at::Tensor empty(const at::Tensor& beside, at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType dtype) {
    return at::_ops::empty_strided::redispatch(keys_of(beside.device()), c10::fromIntArrayRefUnchecked(sizes),
                                               c10::fromIntArrayRefUnchecked(strides), dtype, at::kStrided,
                                               beside.device(), false);
}

// Set while a deferred call runs, which can be in the middle of anything, so no search may start.
inline thread_local bool keeps_out_of_python = false;

// The call's tensors, and after them those that the route's instructions make.
struct Values {
    const Call& call;
    c10::SmallVector<at::Tensor, 16> made;

    const at::Tensor* tensor(int64_t value) const {
        return value < 0 ? nullptr : value < call.count ? call.tensors[value] : &made[value - call.count];
    }
};

class Route {
public:
    std::vector<int64_t> signature;
    std::vector<int64_t> results;  // each a value, or -1 for None or for PyTorch's; or attention's backend; or a ChainPlan
    bool watched;                  // one of its problems is untuned, so its calls are sighted
    bool whole;                    // none of its problems is left to PyTorch's kernel

    Route(const Call& call, const int64_t* words) : signature(call.words, call.words + call.length), words_(words) {
        epoch_ = next(), watched = next(), whole = next();
        for (int64_t n = next(); n > 0; --n) slots_.push_back({next<void*>(), next<void*>(), next<int64_t*>(), next()});
        results = list(next());
        for (int64_t n = next(); n > 0; --n) instructions_.push_back(read_instruction());
    }

    bool is_current() const {
        for (const Slot& slot : slots_)
            if (*slot.version_now != slot.version) return false;
        return *shared.epoch == epoch_;
    }

    bool runs_ours() const { return !instructions_.empty(); }
    bool has_stages() const { return whole && !runs_ours() && !slots_.empty(); }  // which fusion launches itself
    bool is_stand_in() const { return runs_ours() && slots_.empty(); }

    void count() const {
        for (const Slot& slot : slots_) shared.count_call(slot.state, slot.running, true);
    }

    // False if the call has to go through Python, which deals with captures, overlaps, a lack of memory and errors.
    bool run(Values& values) const {
        const at::Tensor& first = *values.call.tensors[0];
        void* stream = nullptr;
        if (first.is_cuda() && shared.current_stream(first.get_device(), &stream) != 0) return false;
        for (const Instruction& launch : instructions_)
            if (launch.kind == LAUNCH && !can_launch(launch, values.call, stream)) return false;
        try {
            for (const Instruction& instruction : instructions_) {
                if (instruction.kind == NEW) {
                    values.made.push_back(empty(first, instruction.sizes, instruction.strides, instruction.dtype));
                } else if (instruction.kind == CALL) {
                    values.made.push_back(call_aten(instruction, values));
                } else if (!launch(instruction, values, stream)) {
                    return false;
                }
            }
        } catch (const std::exception&) {
            return false;
        }
        return true;
    }

private:
    enum Kind { NEW, CALL, LAUNCH };
    enum ArgumentKind { VALUE, NONE, BOOL, INTEGER, LIST, REAL };
    static constexpr int64_t WORKSPACE_ALIGNMENT = 256;

    struct Slot {
        void *state, *running;
        const volatile int64_t* version_now;
        int64_t version;
    };
    struct Argument {
        int64_t value = -1;
        c10::IValue constant;
    };
    struct Pointer {
        int64_t value;
        bool written;
    };
    struct Instruction {
        int64_t kind;
        at::ScalarType dtype;
        std::vector<int64_t> sizes, strides;
        std::optional<c10::OperatorHandle> aten;
        void* plan;
        Launcher launcher;
        int64_t workspace;
        int (*capture_query)(void* stream, int* capturing);
        std::vector<Pointer> pointers;
        std::vector<Argument> arguments;  // an ATen operator's, or a plan's scalars
    };

    template <class Word = int64_t>
    Word next() { return std::bit_cast<Word>(*words_++); }

    std::vector<int64_t> list(int64_t length) {
        words_ += length;
        return {words_ - length, words_};
    }

    Instruction read_instruction() {
        constexpr at::ScalarType DTYPES[] = {at::kHalf, at::kBFloat16, at::kFloat, at::kDouble, at::kLong, at::kByte};
        Instruction read{next()};
        if (read.kind == NEW) {
            read.dtype = DTYPES[next()], read.sizes = list(next()), read.strides = list(read.sizes.size());
            return read;
        }
        if (read.kind == CALL) {
            const char *name = next<const char*>(), *overload = next<const char*>();
            read.aten = c10::Dispatcher::singleton().findSchemaOrThrow(name, overload);
        } else {
            read.plan = next<void*>(), read.launcher = next<Launcher>(), read.workspace = next();
            read.capture_query = next<decltype(read.capture_query)>();
            for (int64_t n = next(); n > 0; --n) read.pointers.push_back({next(), next() != 0});
        }
        for (int64_t n = next(); n > 0; --n) read.arguments.push_back(read_argument());
        return read;
    }

    Argument read_argument() {
        int64_t kind = next(), word = next();
        if (kind == VALUE) return {word};
        if (kind == LIST) return {-1, list(word)};
        if (kind == REAL) return {-1, std::bit_cast<double>(word)};
        return {-1, kind == NONE ? c10::IValue() : kind == BOOL ? c10::IValue(word != 0) : c10::IValue(word)};
    }

    static at::Tensor call_aten(const Instruction& call, const Values& values) {
        c10::Stack stack;
        for (const Argument& argument : call.arguments) {
            const at::Tensor* tensor = values.tensor(argument.value);
            if (argument.value < 0) stack.push_back(argument.constant);
            else if (tensor) stack.emplace_back(*tensor);
            else stack.emplace_back(values.call.reals[argument.value]);
        }
        const auto& parameters = call.aten->schema().arguments();
        while (stack.size() < parameters.size()) stack.push_back(*parameters[stack.size()].default_value());
        c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
        call.aten->callBoxed(stack);
        return std::move(stack[0]).toTensor();
    }

    static bool can_launch(const Instruction& launch, const Call& call, void* stream) {
        int capturing = 0;
        if (stream && (!launch.capture_query || launch.capture_query(stream, &capturing) != 0 || capturing))
            return false;
        for (const Pointer& pointer : launch.pointers)
            if (pointer.written && pointer.value < call.count && call.meets_another(pointer.value)) return false;
        return true;
    }

    static bool launch(const Instruction& launch, const Values& values, void* stream) {
        Arguments arguments{};
        at::Tensor workspace;
        if (launch.workspace) {
            workspace = empty(*values.call.tensors[0], launch.workspace + WORKSPACE_ALIGNMENT, 1, at::kByte);
            auto address = reinterpret_cast<uintptr_t>(workspace.mutable_data_ptr());
            arguments.workspace = (address + WORKSPACE_ALIGNMENT - 1) & -WORKSPACE_ALIGNMENT;
        }
        for (const Pointer& pointer : launch.pointers) {
            const at::Tensor* tensor = values.tensor(pointer.value);
            const void* address = !tensor           ? nullptr
                                  : pointer.written ? tensor->mutable_data_ptr()
                                                    : tensor->const_data_ptr();
            arguments.pointers[arguments.pointer_count++] = reinterpret_cast<uintptr_t>(address);
        }
        for (const Argument& scalar : launch.arguments)
            arguments.scalars[arguments.scalar_count++] =
                scalar.value < 0 ? scalar.constant.toDouble() : values.call.reals[scalar.value];
        arguments.stream = reinterpret_cast<uintptr_t>(stream);
        return launch.launcher(launch.plan, &arguments).failed == nullptr;
    }

    const int64_t* words_;  // while it is being read
    int64_t epoch_;
    std::vector<Slot> slots_;
    std::vector<Instruction> instructions_;
};

}  // namespace autotuned
