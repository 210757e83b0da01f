// Fusion's kernel for each operator that it takes. It lies on top of the hook's own, or of PyTorch's.
#pragma once

#include "convolution.h"
#include "links.h"
#include "norms.h"

namespace autotuned {

inline void join(const c10::OperatorHandle&, c10::DispatchKeySet keys, c10::Stack* stack) {
    Visit& visit = Visit::current();
    if (visit.operation.is_norm()) Norm(visit, keys, *stack).run();
    else if (visit.operation.role == Role::CONVOLVES) Convolution(visit, keys, *stack).run();
    else Link(visit, keys, *stack).run();
}

template <class Schema>
struct Fuser;

template <class Result, class... Args>
struct Fuser<Result(Args...)> : c10::OperatorKernel {
    const Operation& taken;

    explicit Fuser(const Operation& operation) : taken(operation) {}

    Result operator()(c10::DispatchKeySet keys, Args... args) {
        const Operation& operation = taken;  // another thread may disable the drop-in, and so destroy this object
        auto call = [&](const c10::KernelFunction& kernel) -> Result {
            return kernel.template call<Result, Args...>(operation.aten, keys, args...);
        };
        if (operation.role == Role::SHARES) return Visit(operation, args...).expose_all(), call(operation.next);
        if (!NormSizes::any && !operation.is_norm()) return call(operation.next);
        // What an operator calls in its turn is covered by its own visit. A trace would take a watched result for a
        // constant, since it records some operators' inner calls and knows their results by their identity.
        if (Trust::current || at::tracer::impl::is_dispatch_enabled()) return call(operation.next);
        Visit visit(operation, args...);
        visit.fill_kept_sums();
        if (visit.may_join()) return call(operation.boxed);
        visit.prepare();
        Result result = call(operation.next);
        visit.finish(result), visit.check_aliases();
        return result;
    }

    static void take_over(Operation& operation, c10::DispatchKey key) {
        operation.in_place = std::is_reference_v<Result>, operation.key = key;
        operation.boxed = c10::KernelFunction::makeFromBoxedFunction<join>();
        operation.registration = c10::Dispatcher::singleton().registerImpl(
            operation.aten.operator_name(), key,
            c10::KernelFunction::makeFromUnboxedFunctor<false, Fuser>(std::make_unique<Fuser>(operation)),
            c10::impl::CppSignature::make<Result(Args...)>(), nullptr, "autotuned's fusion");
    }
};

}  // namespace autotuned
