// A call's arguments, and its signature in the format that signatures.py describes.
#pragma once

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/TracerMode.h>
#include <ATen/core/Tensor.h>
#include <torch/version.h>

#include <array>
#include <optional>

namespace autotuned {

struct Call {
    static constexpr int MOST_WORDS = 320, MOST_ARGUMENTS = 16;
    static constexpr int64_t REPEATABLE = 4;
    enum Tag { NONE, BOOL, INTEGER, REAL, LIST, TEXT, TENSOR };

    int64_t words[MOST_WORDS];
    int length = 1;
    bool signable = true;  // otherwise the call is PyTorch's to run, or to refuse
    bool flags_are_on = true;  // all of its bool arguments
    // By position; null for an argument that is no tensor.
    const at::Tensor* tensors[MOST_ARGUMENTS] = {};
    double reals[MOST_ARGUMENTS];
    int count = 0;
    int64_t nbytes = 0;  // of all its tensors
    unsigned mask = 0;   // its last argument, if that says which results are wanted

    template <class... Args>
    Call(int kernel, bool gpu, const Args&... args) {
        static_assert(sizeof...(Args) <= MOST_ARGUMENTS);
        ((add(args), ++count), ...);
        signable &= tensors[0] != nullptr && !at::tracer::impl::is_dispatch_enabled();
        if (signable) words[0] = header(kernel, gpu);
    }

    uint64_t hash() const {
        uint64_t mixed[2] = {};  // two chains, which the processor overlaps
        for (int i = 0; i < length; ++i) mixed[i & 1] = (mixed[i & 1] ^ mixed[i & 1] >> 29 ^ words[i]) * 0x9E3779B97F4A7C15;
        return mixed[0] ^ (mixed[1] << 31 | mixed[1] >> 33);
    }

    // From a tensor's first element to the end of its last.
    static int64_t extent(const at::Tensor& tensor) {
        int64_t last = 0;
        auto sizes = tensor.sizes(), strides = tensor.strides();
        for (size_t axis = 0; axis < sizes.size(); ++axis) last += (sizes[axis] - 1) * strides[axis];
        return tensor.numel() ? (last + 1) * tensor.itemsize() : 0;
    }

private:
    int64_t header(int64_t kernel, bool gpu) const {
        auto& context = at::globalContext();
        bool everywhere = context.deterministicAlgorithms();
        bool on_gpu = context.deterministicCuDNN(), on_cpu = context.deterministicMkldnn();
        bool enabled = gpu ? context.userEnabledCuDNN() : context.userEnabledMkldnn();
        bool tf32 = !gpu || tensors[0]->scalar_type() != at::kFloat || allows_tf32();
        int64_t flags = enabled | (everywhere || (gpu ? on_gpu : on_cpu)) << 1 | (everywhere || on_gpu || on_cpu) << 2 |
                        tf32 << 3;
        return flags | kernel << 8 | int64_t(gpu ? 0 : at::get_num_threads()) << 32;
    }

    static bool allows_tf32() {
#if TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR == 9
        return at::globalContext().allowTF32CuDNN("conv");
#else
        return at::globalContext().allowTF32CuDNN(at::Float32Op::CONV);
#endif
    }

    void put(int64_t word) {
        if (length < MOST_WORDS) words[length++] = word;
        else signable = false;
    }

    void add(bool value) { flags_are_on &= value, put(BOOL | value << 8); }
    void add(int64_t value) { put(INTEGER), put(value); }
    void add(const c10::SymInt& value) { signable &= !value.is_heap_allocated(), add(value.as_int_unchecked()); }
    void add(double value) { reals[count] = value, put(REAL | (value >= 1e-30) << 8); }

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
