// A call's arguments, and its signature in the format that signatures.py describes.
#pragma once

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/TracerMode.h>
#include <ATen/core/IListRef.h>
#include <ATen/core/Tensor.h>
#include <torch/version.h>

#include <array>
#include <bit>
#include <optional>

#include "plan.h"

namespace autotuned {

struct Call {
    static constexpr int MOST_WORDS = 320, MOST_ARGUMENTS = 16, WRITES_NONE = -1;
    static constexpr int64_t ENABLED = 1, REPEATABLE = 4, TF32 = 8, DIFFERENTIATED = 32;
    enum Tag { NONE, BOOL, INTEGER, REAL, LIST, TEXT, TENSOR, EXACT };

    int64_t words[MOST_WORDS];
    int length = 1;
    bool signable = true;  // otherwise the call is PyTorch's to run, or to refuse
    bool flags_are_on = true;  // all of its bool arguments
    // By position, in which each tensor of a list counts; null for an argument that is no tensor.
    const at::Tensor* tensors[MOST_ARGUMENTS] = {};
    double reals[MOST_ARGUMENTS];
    int count = 0;
    int64_t nbytes = 0;  // of all its tensors
    unsigned mask = 0;   // its last argument, if that says which results are wanted

    template <class... Args>
    Call(const Traits& traits, int written, const Args&... args) : traits_(traits) {
        static_assert(sizeof...(Args) <= MOST_ARGUMENTS);
        ((add(args), ++count), ...);
        signable &= tensors[0] != nullptr && !at::tracer::impl::is_dispatch_enabled();
        if (!signable) return;
        words[0] = header(traits.number, traits.gpu);
        if (traits.is_light)
            signable = !(words[0] & REPEATABLE || (written != WRITES_NONE && meets_another(written)));
    }

    bool meets_another(int position) const {
        auto start = [&](int at) { return static_cast<const char*>(tensors[at]->const_data_ptr()); };
        auto end = [&](int at) { return start(at) + extent(*tensors[at]); };
        for (int other = 0; other < count; ++other) {
            if (other == position || !tensors[other]) continue;
            if (start(position) < end(other) && start(other) < end(position)) return true;
        }
        return false;
    }

    uint64_t hash() const {
        uint64_t mixed[2] = {};  // two chains, which the processor overlaps
        for (int i = 0; i < length; ++i)
            mixed[i & 1] = (mixed[i & 1] ^ mixed[i & 1] >> 29 ^ words[i]) * 0x9E3779B97F4A7C15;
        return mixed[0] ^ (mixed[1] << 31 | mixed[1] >> 33);
    }

private:
    static constexpr size_t LONGEST_LIST = 8;
    const Traits& traits_;

    // From a tensor's first element to the end of its last.
    static int64_t extent(const at::Tensor& tensor) {
        int64_t last = 0;
        auto sizes = tensor.sizes(), strides = tensor.strides();
        for (size_t axis = 0; axis < sizes.size(); ++axis) last += (sizes[axis] - 1) * strides[axis];
        return tensor.numel() ? (last + 1) * tensor.itemsize() : 0;
    }

    int64_t header(int64_t kernel, bool gpu) const {
        auto& context = at::globalContext();
        bool everywhere = context.deterministicAlgorithms();
        bool on_gpu = context.deterministicCuDNN(), on_cpu = context.deterministicMkldnn();
        bool enabled = gpu ? context.userEnabledCuDNN() : context.userEnabledMkldnn();
        bool has_tf32 = gpu && tensors[0]->scalar_type() == at::kFloat;
        bool matmul_tf32 =
            has_tf32 && traits_.is_light && matmul_allows_tf32() && !at::NoTF32Guard::should_disable_tf32();
        int64_t flags = enabled | (everywhere || (gpu ? on_gpu : on_cpu)) << 1 | (everywhere || on_gpu || on_cpu) << 2 |
                        (!has_tf32 || allows_tf32()) << 3 | matmul_tf32 << 4;
        return flags | kernel << 8 | int64_t(gpu ? 0 : at::get_num_threads()) << 32;
    }

#if TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR == 9
    static bool allows_tf32() { return at::globalContext().allowTF32CuDNN("conv"); }
    static bool matmul_allows_tf32() { return at::globalContext().float32Precision("cuda", "matmul") == "tf32"; }
#else
    static bool allows_tf32() { return at::globalContext().allowTF32CuDNN(at::Float32Op::CONV); }
    static bool matmul_allows_tf32() {
        return at::globalContext().float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL) ==
               at::Float32Precision::TF32;
    }
#endif

    void put(int64_t word) {
        if (length < MOST_WORDS) words[length++] = word;
        else signable = false;
    }

    void add(bool value) { flags_are_on &= value, put(BOOL | value << 8); }
    void add(int64_t value) { put(INTEGER), put(value); }
    void add(const c10::SymInt& value) { signable &= !value.is_heap_allocated(), add(value.as_int_unchecked()); }
    void add(at::ScalarType type) { add(int64_t(type)); }

    void add(double value) {
        reals[count] = value;
        if (traits_.is_light) put(EXACT), put(std::bit_cast<int64_t>(value));
        else put(REAL | (value >= 1e-30) << 8);
    }

    // Only 1 is taken, so that a factor which changes with every step makes no new signatures.
    void add(const at::Scalar& factor) {
        signable &= !factor.isSymbolic() && !factor.isComplex() && !factor.isBoolean() && factor.toDouble() == 1;
        add(int64_t(1));
    }

    void add(const at::ITensorListRef& list) {
        if (!(signable &= list.size() > 0 && list.size() <= LONGEST_LIST)) return;
        put(LIST | list.size() << 8);
        for (const at::Tensor& tensor : list) add(tensor), ++count;
        --count;
    }

    template <class Item>
    void add(c10::ArrayRef<Item> items) {
        put(LIST | items.size() << 8);
        for (const Item& item : items) add(item);
    }
    template <size_t N>
    void add(const std::array<bool, N>& wanted) {
        put(LIST | N << 8);
        for (size_t i = 0; i < N; ++i) add(wanted[i]), mask |= wanted[i] << i;
    }
    template <class Value>
    void add(const std::optional<Value>& value) { value ? add(*value) : put(NONE); }
    template <class Item>
    void add(const c10::OptionalArrayRef<Item>& value) { value ? add(*value) : put(NONE); }

    void add(const at::Tensor& tensor) {
        if (!tensor.defined()) return put(NONE);
        const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
        if (!(signable &= impl.has_storage() && impl.layout() == at::kStrided && !tensor.is_nested() &&
                          !impl.has_symbolic_sizes_strides() && (tensor.is_cpu() || tensor.is_cuda()))) return;
        // A storage may have been freed or shrunk under its views, as FSDP does.
        int64_t itemsize = tensor.itemsize(), offset = impl.storage_offset() * itemsize, bytes = extent(tensor);
        bool whole = impl.storage().data() && offset + bytes <= int64_t(impl.storage().nbytes());
        if (!(signable &= bytes == 0 || whole)) return;
        int64_t misalignment = (reinterpret_cast<intptr_t>(impl.storage().data()) + offset) & 15;
        // A light operator is worth no copy of an operand. It may be handed a number, or a pending negation.
        if (traits_.is_light)
            signable &= !misalignment && tensor.is_cuda() == bool(traits_.gpu) && impl.dim() > 0 && !impl.is_neg() &&
                        !impl.is_conj();
        put(TENSOR | impl.dim() << 8 | type_code(tensor.scalar_type()) << 16 | 8 * itemsize << 24 |
            (misalignment & -misalignment) << 40);
        put(tensor.is_cpu() ? int64_t(1) << 32 : int64_t(2) << 32 | tensor.get_device());
        put(impl.key_set().raw_repr());
        for (int64_t size : impl.sizes()) put(size);
        for (int64_t stride : impl.strides()) put(stride * itemsize);
        tensors[count] = &tensor, nbytes += bytes;
    }

    // DLPack's, for the dtypes that we compute in. The others only have to differ from those and from each other.
    static int64_t type_code(at::ScalarType type) {
        if (type == at::kHalf || type == at::kFloat || type == at::kDouble) return 2;
        return type == at::kBFloat16 ? 4 : type == at::kLong ? 0 : 128 + int64_t(type);
    }
};

}  // namespace autotuned
