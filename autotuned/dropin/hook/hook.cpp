// The kernel that the dispatcher calls for each operator that we take. It is mechanism only: sign the call, and run
// its route, or the kernel that was there before, or hand the call to Python. build.py defines OPERATORS,
// and as LINKS those that fusion takes.

#include "attention.h"
#include "fusion.h"
#include "glance.h"
#include "kernel.h"

namespace autotuned {
namespace {

// Operators whose arguments have the same types share its code, which keeps the build short.
template <class Schema>
struct Hook;

template <class Result, class... Args>
struct Hook<Result(Args...)> : c10::OperatorKernel {
    // The position of the argument that it writes and returns, if any: the first in place, and the last with `out=`.
    static constexpr bool IS_WRITTEN[] = {std::is_same_v<Args, at::Tensor&>...};
    static constexpr int WRITTEN =
        !std::is_reference_v<Result> ? Call::WRITES_NONE : IS_WRITTEN[0] ? 0 : sizeof...(Args) - 1;
    const Kernel& taken;

    explicit Hook(const Kernel& kernel) : taken(kernel) {}

    Result operator()(c10::DispatchKeySet keys, Args... args) {
        const Kernel& kernel = taken;  // another thread may disable the drop-in, and so destroy this object
        if (kernel.traits.is_light && (kernel.has_given_up() || !Glance(args...).is_promising(kernel.traits)))
            return kernel.stock.template call<Result, Args...>(kernel.aten, keys, args...);
        const Call call(kernel.traits, WRITTEN, args...);
        Values values{call};
        const Verdict verdict(kernel, values);
        if (verdict.action == Verdict::PYTHON) {
            values.made.clear();
            return verdict.hand_over<Result, Args...>(kernel, call, keys, args...);
        }
        auto finish = c10::make_scope_exit([&] { verdict.finish(kernel, call); });
        if constexpr (WRITTEN != Call::WRITES_NONE) {
            if (verdict.action == Verdict::RESULTS) return std::get<WRITTEN>(std::tie(args...));
            return kernel.stock.template call<Result, Args...>(kernel.aten, keys, args...);
        } else {
            Result result;
            if (verdict.action == Verdict::STOCK || !verdict.route->whole)
                result = kernel.stock.template call<Result, Args...>(kernel.aten, keys, verdict.rest(args)...);
            if (verdict.action == Verdict::RESULTS) {
                if constexpr (std::is_same_v<Result, at::Tensor>) verdict.fill(values, {&result});
                else std::apply([&](auto&... each) { verdict.fill(values, {&each...}); }, result);
            }
            return result;
        }
    }

    static void take_over(Kernel& kernel) {
        kernel.registration = c10::Dispatcher::singleton().registerImpl(
            kernel.aten.operator_name(), kernel.key(),
            c10::KernelFunction::makeFromUnboxedFunctor<false, Hook>(std::make_unique<Hook>(kernel)),
            c10::impl::CppSignature::make<Result(Args...)>(), nullptr, "autotuned's native hook");
    }
};

template <class... Args>
struct Hook<int64_t(Args...)> : Attention {};

struct Operator {
    const char *name, *overload;
    void (*take_over)(Kernel&);
};
#define DESCRIBE(op) {at::_ops::op::name, at::_ops::op::overload_name, Hook<at::_ops::op::schema>::take_over},
const Operator operators[] = {OPERATORS(DESCRIBE)};

struct Linked {
    const char *name, *overload;
    void (*take_over)(Operation&, c10::DispatchKey);
};
#define DESCRIBE_LINK(op) {at::_ops::op::name, at::_ops::op::overload_name, Fuser<at::_ops::op::schema>::take_over},
const Linked links[] = {LINKS(DESCRIBE_LINK)};

auto& kernels = *new std::unordered_map<int64_t, Kernel*>;
auto& operations = *new std::unordered_map<int64_t, Operation*>;

// The dispatcher warns of every kernel that is overridden.
struct Silence : c10::WarningHandler {
    void process(const c10::Warning&) override {}
};

}  // namespace
}  // namespace autotuned

using namespace autotuned;
#define EXPORT extern "C" __attribute__((visibility("default")))

EXPORT void autotuned_set_up(const Shared* given) { shared = *given; }

EXPORT void autotuned_hold(const Traits* traits) {
    const int64_t planner = -1 - traits->place;
    const Operator described = planner >= 0 ? Operator{PLANNER_NAMES[planner], ""} : operators[traits->place];
    Kernel* kernel =
        new Kernel{*traits, c10::Dispatcher::singleton().findSchemaOrThrow(described.name, described.overload)};
    kernel->python = kernel->registered(traits->is_light ? c10::DispatchKey::PrivateUse3 : kernel->key());
    kernels[traits->number] = kernel;
    if (planner >= 0) planners[planner] = kernel;
    if (planner == CHAINS) NormSizes::large_bytes = traits->least_bytes;
}

EXPORT void autotuned_take_over(int64_t number) {
    Silence silence;
    c10::WarningUtils::WarningHandlerGuard guard(&silence);
    Kernel& kernel = *kernels[number];
    kernel.stock = kernel.registered(kernel.key());
    operators[kernel.traits.place].take_over(kernel);
}

// The guard of `tensor.data = other` replaces PyTorch's one kernel for all devices, and stays, as pending tensors may.
EXPORT void autotuned_link(int64_t place, const Part* part, int64_t planner) {
    if (operations.contains(place)) return;
    Silence silence;
    c10::WarningUtils::WarningHandlerGuard guard(&silence);
    const Linked& described = links[place];
    const auto aten = c10::Dispatcher::singleton().findSchemaOrThrow(described.name, described.overload);
    const c10::DispatchKey key = kernels[planner]->key();
    if (!aten.hasComputedKernelForDispatchKey(key)) return;
    operations[place] = new Operation{*part, place, false, aten, inside(aten.getComputedKernelForDispatchKey(key))};
    const bool is_guard = part->role == Role::SHARES;
    described.take_over(*operations[place], is_guard ? c10::DispatchKey::CompositeImplicitAutograd : key);
}

EXPORT void autotuned_require_backlog(int64_t least_ns, int64_t long_pause_ns) {
    Backlog::least = std::chrono::nanoseconds(least_ns), Backlog::long_pause = std::chrono::nanoseconds(long_pause_ns);
}

EXPORT void autotuned_release() {
    Lock(), Site::sites.clear(), NormSizes::clear();
    std::erase_if(operations, [](const auto& entry) {
        if (entry.second->role != Role::SHARES) entry.second->registration.reset();
        return !entry.second->registration;
    });
    for (auto& [number, kernel] : kernels) kernel->registration.reset();
    kernels.clear();
    Attention::is_on = false;
}

EXPORT void autotuned_count_into(int64_t number, void* counters) {
    if (kernels.contains(number)) kernels[number]->counters = counters;
}

EXPORT void* autotuned_current_sighting() { return current ? current->sighting : nullptr; }
EXPORT int64_t autotuned_current_arguments() { return current ? current->call.count : 0; }
EXPORT int64_t autotuned_wants_stand_in(int64_t keeps) {
    return current && (current->wants_stand_in || (keeps && current->has_stand_in));
}
EXPORT const int64_t* autotuned_current_words() { return current->call.words; }
EXPORT int64_t autotuned_current_length() { return current->call.length; }
EXPORT const void* autotuned_swap_current(const Handover* other) { return std::exchange(current, other); }

EXPORT void autotuned_publish(const int64_t* words, int64_t number, int64_t capacity) {
    Routes::instance().add(current->call, words, number, capacity);
}

EXPORT int64_t autotuned_dropped() { return Routes::instance().dropped(); }
