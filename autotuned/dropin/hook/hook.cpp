// The kernel that the dispatcher calls for each operator that we take. It is mechanism only: sign the call, and run
// its route, or the kernel that was there before, or hand the call to Python. build.py defines OPERATORS.

#include <c10/util/ScopeExit.h>

#include "routes.h"

namespace autotuned {
namespace {

// PyTorch hands out a registered kernel only for boxed calls, which cost more than our whole budget for a call that
// we decline. An explicit instantiation may name a private member, so this gets at the unboxed kernel inside.
const c10::KernelFunction& inside(const c10::SafeKernelFunction&);
template <auto member>
struct Opener {
    friend const c10::KernelFunction& inside(const c10::SafeKernelFunction& kernel) { return kernel.*member; }
};
template struct Opener<&c10::SafeKernelFunction::kernel_>;

// One operator on one platform. It is never freed, since a call may still be using it when the drop-in is disabled.
struct Kernel {
    int number, place;
    bool gpu, is_forward, stock_may_be_wrong;
    unsigned counted;  // the bits of the mask that are each a problem
    c10::OperatorHandle aten;
    c10::KernelFunction python, stock;
    void* volatile counters = nullptr;
    std::optional<c10::RegistrationHandleRAII> registration;

    c10::DispatchKey key() const { return gpu ? c10::DispatchKey::CUDA : c10::DispatchKey::CPU; }
    c10::KernelFunction registered() const { return inside(aten.getComputedKernelForDispatchKey(key())); }
};

// The call that this thread is handing to Python.
struct Handover {
    const Call& call;
    void* sighting;
};
thread_local const Handover* current = nullptr;

constexpr double GPU_BYTES_A_SECOND = 1e12;  // of a call's inputs, since the host's time there says little

// What to do with a call, all of which is the same for every operator.
struct Verdict {
    enum Action { STOCK, RESULTS, PYTHON } action = STOCK;
    std::shared_ptr<const Route> route;
    Sighted sighted{};

    Verdict(const Kernel& kernel, Values& values) {
        const Call& call = values.call;
        if (kernel.is_forward) *shared.forward_has_run = 1;
        if (!call.signable) return;
        route = Routes::instance().find(call);
        bool stale = route && !route->is_current();
        if (!route || stale || route->watched) {
            sighted = shared.sight(shared.sightings, call.words, call.length, route && !stale);
            // Neither a right result nor a repeatable one may depend on how often the call has been seen.
            bool has_fixed_rule = kernel.gpu && call.words[0] & Call::REPEATABLE && call.nbytes >= shared.large_bytes;
            bool decisive = !route && ((kernel.stock_may_be_wrong && call.flags_are_on) || has_fixed_rule);
            if (sighted.wakes || stale || decisive || !kernel.counters) action = PYTHON;
        }
        if (route && action != PYTHON) {
            if (route->runs_ours()) action = route->run(values) ? RESULTS : PYTHON;
            if (action != PYTHON) route->count();
        }
    }

    void finish(const Kernel& kernel, const Call& call) const {
        if (!sighted.sighting) return;
        int problems = route ? 0 : kernel.counted ? std::popcount(call.mask & kernel.counted) : 1;
        shared.note_stock_call(sighted, kernel.gpu ? call.nbytes / GPU_BYTES_A_SECOND : 0, kernel.counters, problems);
    }

    // Puts our results in the place of PyTorch's, or of nothing.
    void fill(Values& values, std::initializer_list<at::Tensor*> results) const {
        const int64_t* value = route->results.data();
        for (at::Tensor* result : results) {
            if (*value >= 0) *result = std::move(values.made[*value - values.call.count]);
            ++value;
        }
    }

    // An argument for PyTorch's kernel, where a mask asks it only for the results that we have not made.
    template <class Argument>
    const Argument& rest(const Argument& argument) const { return argument; }
    template <size_t N>
    std::array<bool, N> rest(std::array<bool, N> wanted) const {
        for (size_t i = 0; i < N && action == RESULTS; ++i) wanted[i] &= route->results[i] < 0;
        return wanted;
    }
};

template <class Aten, class Schema = typename Aten::schema>
struct Hook;

template <class Aten, class Result, class... Args>
struct Hook<Aten, Result(Args...)> {
    static inline Kernel* kernels[2];  // for the CPU and the GPU

    static Result call(c10::DispatchKeySet keys, Args... args) {
        const Kernel& kernel = *kernels[keys.highestPriorityTypeId() == c10::DispatchKey::CUDA];
        const Call call(kernel.number, kernel.gpu, args...);
        Values values{call};
        const Verdict verdict(kernel, values);
        if (verdict.action == Verdict::PYTHON) {
            values.made.clear();
            const Handover handover{call, verdict.sighted.sighting}, *outer = std::exchange(current, &handover);
            auto restore = c10::make_scope_exit([outer] { current = outer; });
            return kernel.python.template call<Result, Args...>(kernel.aten, keys, args...);
        }
        Result result;
        if (verdict.action == Verdict::STOCK || !verdict.route->whole)
            result = kernel.stock.template call<Result, Args...>(kernel.aten, keys, verdict.rest(args)...);
        if (verdict.action == Verdict::RESULTS) {
            if constexpr (std::is_same_v<Result, at::Tensor>) verdict.fill(values, {&result});
            else std::apply([&](auto&... each) { verdict.fill(values, {&each...}); }, result);
        }
        verdict.finish(kernel, call);
        return result;
    }

    static void take_over(Kernel& kernel) {
        kernels[kernel.gpu] = &kernel;
        kernel.registration = c10::Dispatcher::singleton().registerImpl(
            kernel.aten.operator_name(), kernel.key(), c10::KernelFunction::makeFromUnboxedFunction(TORCH_FN(call)),
            c10::impl::CppSignature::make<Result(Args...)>(), nullptr, "autotuned's native hook");
    }
};

struct Operator {
    const char* name;
    void (*take_over)(Kernel&);
};
#define DESCRIBE(name) {"aten::" #name, Hook<at::_ops::name>::take_over},
const Operator operators[] = {OPERATORS(DESCRIBE)};

auto& kernels = *new std::unordered_map<int64_t, Kernel*>;

// The dispatcher warns of every kernel that is overridden.
struct Silence : c10::WarningHandler {
    void process(const c10::Warning&) override {}
};

}  // namespace
}  // namespace autotuned

using namespace autotuned;
#define EXPORT extern "C" __attribute__((visibility("default")))

EXPORT void autotuned_set_up(const Shared* given) { shared = *given; }

EXPORT void autotuned_hold(int64_t number, int64_t place, int64_t gpu, int64_t is_forward, int64_t may_be_wrong,
                           int64_t masked_parts) {
    auto aten = c10::Dispatcher::singleton().findSchemaOrThrow(operators[place].name, "");
    unsigned counted = (1u << masked_parts) - 1;
    Kernel* kernel = new Kernel{int(number), int(place), gpu != 0, is_forward != 0, may_be_wrong != 0, counted, aten};
    kernel->python = kernel->registered();
    kernels[number] = kernel;
}

EXPORT void autotuned_take_over(int64_t number) {
    Silence silence;
    c10::WarningUtils::WarningHandlerGuard guard(&silence);
    Kernel& kernel = *kernels[number];
    kernel.stock = kernel.registered();
    operators[kernel.place].take_over(kernel);
}

EXPORT void autotuned_release() {
    for (auto& [number, kernel] : kernels) kernel->registration.reset();
    kernels.clear();
}

EXPORT void autotuned_count_into(int64_t number, void* counters) {
    if (kernels.contains(number)) kernels[number]->counters = counters;
}

EXPORT void* autotuned_current_sighting() { return current ? current->sighting : nullptr; }
EXPORT int64_t autotuned_current_arguments() { return current ? current->call.count : 0; }
EXPORT const void* autotuned_swap_current(const Handover* other) { return std::exchange(current, other); }

EXPORT void autotuned_publish(const int64_t* words, int64_t number, int64_t capacity) {
    Routes::instance().add(current->call, words, number, capacity);
}

EXPORT int64_t autotuned_dropped() { return Routes::instance().dropped(); }
