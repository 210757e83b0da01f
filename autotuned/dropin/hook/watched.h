// Tensors whose storage has a cell. Raw pointers, DLPack, saving, and operators that we have not taken all ask for the
// storage through the virtual functions here.
#pragma once

#include <ATen/core/IListRef.h>
#include <dlfcn.h>

#include "cell.h"

namespace autotuned {

// The operator that this thread is in. It is known to leave no pointer or alias behind, so it may use these cells.
struct Trust {
    static inline thread_local Trust* current = nullptr;
    c10::SmallVector<Cell*, 4> cells;
    Trust* const outer = std::exchange(current, this);

    ~Trust() { current = outer; }
    static bool covers(const Cell* cell) { return current && std::ranges::count(current->cells, cell); }
};

class Watched final : public c10::TensorImpl {
public:
    std::shared_ptr<Cell> cell;

    Watched(c10::Storage storage, c10::DispatchKeySet keys, caffe2::TypeMeta dtype, std::shared_ptr<Cell> cell)
        : TensorImpl(std::move(storage), keys, dtype), cell(std::move(cell)) {}

    static Watched* of(const at::Tensor& tensor) {
        c10::TensorImpl* impl = tensor.unsafeGetTensorImpl();
        return &typeid(*impl) == &typeid(Watched) ? static_cast<Watched*>(impl) : nullptr;
    }

    // In all else the same as `like`.
    static c10::intrusive_ptr<Watched> copy_of(const TensorImpl& like, std::shared_ptr<Cell> cell,
                                               const c10::VariableVersion& version, bool allows_changes = true) {
        auto copy = c10::make_intrusive<Watched>(like.unsafe_storage(), like.key_set(), like.dtype(), std::move(cell));
        copy_tensor_metadata(&like, copy.get(), version, allows_changes);
        copy->refresh_numel(), copy->refresh_contiguous();
        return copy;
    }

    bool has_storage() const override { return ask(Cell::HAS_STORAGE), TensorImpl::has_storage(); }
    const c10::Storage& storage() const override { return ask(Cell::STORAGE), TensorImpl::storage(); }

    // Autograd saves such copies, and `detach` and `.data` return them. They stay watched.
    c10::intrusive_ptr<TensorImpl> shallow_copy_and_detach(const c10::VariableVersion& version,
                                                           bool allows_changes) const override {
        if (!cell->asked && !is_python_dispatch() && !c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::Python))
            return copy_of(*this, cell, version, allows_changes);
        return ask(Cell::EXPOSED_FOR_GOOD), TensorImpl::shallow_copy_and_detach(version, allows_changes);
    }
    c10::intrusive_ptr<TensorImpl> shallow_copy_and_detach(c10::VariableVersion&& version,
                                                           bool allows_changes) const override {
        return shallow_copy_and_detach(std::as_const(version), allows_changes);
    }
    void shallow_copy_from(const c10::intrusive_ptr<TensorImpl>& other) override {
        ask(Cell::EXPOSED_FOR_GOOD), TensorImpl::shallow_copy_from(other);
    }
    void release_resources() override { TensorImpl::release_resources(), cell.reset(); }

    void ask(int how) const {
        if (cell && !cell->is_settled() && !Trust::covers(cell.get())) cell->expose(how);
    }
};

// Null once `set_` has given the tensor another storage.
inline Cell* cell_of(const at::Tensor& tensor) {
    Watched* watched = Watched::of(tensor);
    if (!watched) return nullptr;
    const bool is_its_own = watched->cell->storage._unsafe_get_target() == storage_of(tensor).unsafeGetStorageImpl();
    return is_its_own ? watched->cell.get() : nullptr;
}

inline bool is_plain(const at::Tensor& tensor) {
    constexpr auto ABOVE_KERNELS = c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset;
    const c10::DispatchKeySet keys = tensor.key_set() - ABOVE_KERNELS;
    return (keys == keys_of(c10::kCUDA) || keys == keys_of(c10::kCPU)) &&
           !tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides();
}

// It is all of its storage, in a dtype that chains have.
inline bool is_whole(const at::Tensor& tensor) {
    const at::ScalarType dtype = tensor.scalar_type();
    return (dtype == at::kBFloat16 || dtype == at::kHalf || dtype == at::kFloat) && is_plain(tensor) &&
           tensor.numel() && !tensor.storage_offset() && tensor.is_non_overlapping_and_dense() &&
           tensor.nbytes() == storage_of(tensor).nbytes();
}

// Work on it may be deferred, since nobody can change it behind our back.
inline Cell* guarded(const at::Tensor& tensor) {
    Cell* cell = cell_of(tensor);
    return cell && !cell->asked && is_whole(tensor) && tensor.nbytes() == cell->nbytes ? cell : nullptr;
}

// Element i of the one's memory belongs with element i of the other's.
inline bool are_aligned(const at::Tensor& a, const at::Tensor& b) {
    return a.sizes() == b.sizes() && a.strides() == b.strides() && a.device() == b.device();
}

inline void rewrap(at::Tensor& tensor, std::shared_ptr<Cell> cell) {
    const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
    tensor = at::Tensor(Watched::copy_of(impl, std::move(cell), impl.version_counter()));
}

// For a kernel's new result.
inline void watch(at::Tensor& result) {
    rewrap(result, std::make_shared<Cell>(storage_of(result)));
    if (storage_of(result).use_count() > 1) cell_of(result)->asked = Cell::EXPOSED_FOR_GOOD;
}

inline at::Tensor on_storage(const c10::Storage& storage, std::shared_ptr<Cell> cell, at::IntArrayRef sizes,
                             at::IntArrayRef strides, at::ScalarType dtype) {
    const c10::DispatchKeySet keys = keys_of(storage.device());
    auto impl = c10::make_intrusive<Watched>(storage, keys, c10::scalarTypeToTypeMeta(dtype), std::move(cell));
    impl->set_sizes_and_strides(sizes, strides);
    return at::Tensor(std::move(impl));
}

// With the shape of `like`, on the storage of `tensor`.
inline at::Tensor alias_of(const at::Tensor& tensor, const at::Tensor& like) {
    return on_storage(storage_of(tensor), Watched::of(tensor)->cell, like.sizes(), like.strides(), like.scalar_type());
}

// The program can't change its sizes, and it keeps no graph alive.
inline at::Tensor alias_of(const at::Tensor& tensor) { return alias_of(tensor, tensor); }

// It gets memory only if its step runs, or a chain writes it.
inline at::Tensor hollow(const at::Tensor& beside, at::IntArrayRef sizes, at::IntArrayRef strides,
                         at::ScalarType dtype) {
    c10::Storage storage(c10::Storage::use_byte_size_t(), c10::multiply_integers(sizes) * c10::elementSize(dtype),
                         at::DataPtr(nullptr, beside.device()), storage_of(beside).allocator(), true);
    return on_storage(storage, std::make_shared<Cell>(storage), sizes, strides, dtype);
}

inline at::Tensor hollow_like(const at::Tensor& like, at::ScalarType dtype) {
    return hollow(like, like.sizes(), like.strides(), dtype);
}

template <class Visit>
void for_operands(const c10::Stack& arguments, Visit visit) {
    for (const c10::IValue& argument : arguments)
        if (Cell* cell = argument.isTensor() ? cell_of(argument.toTensor()) : nullptr) visit(*cell);
}

inline void defer(const at::Tensor& result, Step&& step) {
    const std::shared_ptr<Cell>& cell = Watched::of(result)->cell;
    for_operands(step.arguments, [&](Cell& operand) { operand.pending_readers(), operand.readers.push_back(cell); });
    cell->step = std::make_unique<Step>(std::move(step));
}

// For a call whose inputs may be larger than its result. A program that collects such results without reading them
// would hold all their inputs, so each is computed when the next is deferred.
inline void keep_one_pending(Site& site, const at::Tensor& result) {
    const auto last = std::exchange(site.last, Watched::of(result)->cell).lock();
    if (last && last->step && last != Watched::of(result)->cell) last->fill_for_stranger();
}

// The operator that asks for a pending tensor may have fetched its cuDNN handle already. A step that uses the same
// handle binds it to the default stream, and fetching it again undoes that.
inline void return_cudnn_to_current_stream() {
    static void* const library = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
    static void* const getter = library ? dlsym(library, "_ZN2at6native14getCudnnHandleEv") : nullptr;
    try {
        if (getter) reinterpret_cast<void* (*)()>(getter)();
    } catch (const c10::Error&) {  // this thread has no handle, and can't make one now
    }
}

// Any access may get here, in any of the program's modes, so this first returns the thread to where kernels run.
inline void Cell::fill() {
    if (!step) return;
    ahead.reset();  // its tensors are of no use now, and would add to the memory that the step needs
    auto held = storage.lock();
    if (!held) return step.reset();
    c10::impl::PODLocalDispatchKeySet below{};
    below.set_included(c10::DispatchKeySet(c10::DispatchKey::BackendSelect));
    below.set_excluded(c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset);
    const c10::impl::ForceDispatchKeyGuard keys(below);
    const at::DisableRecordFunctionGuard unrecorded;  // the profiler may be the one who asks, and is not reentrant
    const bool moves_handle = !is_on_default_stream(held->device()) && step->operation->may_use_cudnn();
    auto handle = c10::make_scope_exit([&] { if (moves_handle) return_cudnn_to_current_stream(); });
    c10::OptionalStreamGuard stream;
    if (held->device().is_cuda()) stream.reset_stream(c10::Stream(c10::Stream::DEFAULT, held->device()));
    const bool kept_out = std::exchange(keeps_out_of_python, true);
    auto restore = c10::make_scope_exit([&] { keeps_out_of_python = kept_out; });

    Trust trust;
    for_operands(step->arguments, [&](Cell& operand) {
        operand.fill(), operand.mark_late(step->culprit), trust.cells.push_back(&operand);
    });
    const Operation& operation = *step->operation;
    c10::Stack stack = step->arguments;
    for (const auto& [position, offset, like] : step->copies)
        stack[position] = step->kept.narrow(0, offset, c10::multiply_integers(like.sizes))
                              .to(like.dtype, false, true)
                              .view(like.sizes);
    if (operation.in_place || operation.role == Role::COPIES) stack[0] = stack[0].toTensor().clone();
    if (operation.role != Role::COPIES)
        operation.next.callBoxed(operation.aten, keys_of(held->device()), &stack);
    at::Tensor result = std::move(stack[0]).toTensor();
    if (!step->strides.empty() && (result.strides() != at::IntArrayRef(step->strides) || !is_whole(result)))
        result = empty(result, result.sizes(), step->strides, result.scalar_type()).copy_(result);
    mark_late(step->culprit), adopt(result);
}

}  // namespace autotuned
