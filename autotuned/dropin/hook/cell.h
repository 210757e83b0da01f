// The state of a storage that we watch: the call that is still to fill it, and the calls that are still to read it.
//
// Work is deferred only on storages that one of our kernels returned, and that nobody else has asked for since. So no
// pointer to them and no other alias can exist, and whoever wants one has to go through `expose`.
#pragma once

#include <c10/core/StreamGuard.h>

#include <atomic>
#include <mutex>

#include "route.h"
#include "sites.h"
#include "streams.h"

extern "C" {
int PyGILState_Check();
void* PyEval_SaveThread();
void PyEval_RestoreThread(void*);
}

namespace autotuned {

// Guards all cells and sites. Its holder may need the GIL, so nobody waits for it with the GIL.
struct Lock {
    static inline std::recursive_mutex& mutex = *new std::recursive_mutex;

    Lock() { take(); }
    ~Lock() { mutex.unlock(); }

    template <class Work>
    void without(Work work) {
        mutex.unlock();
        auto again = c10::make_scope_exit(take);
        work();
    }

    static void take() {
        if (mutex.try_lock()) return;
        void* python = PyGILState_Check() ? PyEval_SaveThread() : nullptr;
        mutex.lock();
        if (python) PyEval_RestoreThread(python);
    }
};

// Without asking for it.
inline const c10::Storage& storage_of(const at::Tensor& tensor) {
    return tensor.unsafeGetTensorImpl()->unsafe_storage();
}

// What a chain's plan still has to do, or has done ahead of the calls that are expected.
struct Ahead {
    Tail tail;
    at::Tensor result;
    std::shared_ptr<const Route> route;  // while the residual is missing
    Arguments arguments;
    at::Tensor x;
    uint64_t x_value;
    at::Tensor workspace;
};

// A call that has not run. If no chain absorbs it, it runs as it would have, on the values that it was given.
struct Step {
    // A small argument, which the program may have changed since. The chain's kernel has copied it into `kept`.
    struct Copy {
        int64_t position, offset;
        Site::Result like;
    };

    const Operation* operation;
    std::shared_ptr<Site> culprit;
    c10::Stack arguments;  // its large tensors are aliases that only we hold
    at::Tensor kept;
    std::vector<Copy> copies;
    c10::DimVector strides;  // of a convolution's result, which may come out otherwise under later settings
};

struct Cell {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    const size_t nbytes;  // `resize_` may grow the storage, and so move its memory, without asking for it
    // Most cells have neither, and a small one is much quicker to allocate.
    std::unique_ptr<Step> step;
    std::unique_ptr<Ahead> ahead;
    std::vector<std::weak_ptr<Cell>> readers;
    Lineage lineage;
    Prefix prefix;
    uint64_t value = next_value();  // changes with each write

    // We wrote or read it later than PyTorch would have, so an event that the program recorded may not cover that.
    std::shared_ptr<Site> late_for;
    std::atomic<bool> is_late = false;

    // How strangers have asked for it. The autograd engine asks these two things before it accumulates in place.
    static constexpr int HAS_STORAGE = 1, STORAGE = 2, EXPOSED_FOR_GOOD = 3;
    std::atomic<int> asked = 0;

    explicit Cell(const c10::Storage& of) : storage(of.getWeakStorageImpl()), nbytes(of.nbytes()) {}

    static uint64_t next_value() {
        static std::atomic<uint64_t> count = 0;
        return ++count;
    }

    bool is_settled() const { return asked == EXPOSED_FOR_GOOD && !is_late; }
    void mark_late(const std::shared_ptr<Site>& site) { late_for = site, is_late = true; }

    // Something outside the chain needs this value, so the next visits should not leave it out.
    void note_stranger() {
        if (lineage.norm && (lineage.is_inner || step)) lineage.norm->limit = std::min(lineage.norm->limit, stage());
        if (!prefix.sites.empty() && (step || prefix.sites.back()->is_wanted)) prefix.sites.back()->blame();
        else if (step) step->culprit->blame();
        lineage.is_open = false, prefix = {};
    }

    void fill_for_stranger() { note_stranger(), fill(); }

    // Runs all that still has to read it.
    void before_write() {
        for (const auto& reader : pending_readers()) reader->fill_for_stranger();
        readers.clear();  // only now, since a fill may throw
        lineage = {}, prefix = {}, value = next_value();
    }

    // Also forgets the others.
    c10::SmallVector<std::shared_ptr<Cell>, 2> pending_readers() {
        c10::SmallVector<std::shared_ptr<Cell>, 2> pending;
        for (const auto& weak : readers)
            if (auto reader = weak.lock(); reader && reader->step) pending.push_back(std::move(reader));
        readers.assign(pending.begin(), pending.end());
        return pending;
    }

    // The stranger may use it on any stream, after any event. Only waiting for our work covers all of those.
    void expose(int how) {
        Lock lock;
        auto held = storage.lock();
        // A node of the backward pass keeps to its current stream, and the engine records an event after it.
        bool is_in_order = held && in_backward() && !PyGILState_Check() && is_on_default_stream(held->device());
        bool has_work = step || !pending_readers().empty();
        fill_for_stranger(), before_write();
        asked = is_in_order && how == asked + 1 ? how : EXPOSED_FOR_GOOD;
        if (!held || !is_late || (is_in_order && !has_work)) return;
        if (held->device().is_cuda()) wait_for_default_stream(held->device());
        late_for->blame();
        late_for = nullptr, is_late = false;
    }

    void fill();  // runs the step, if there is one

    // Takes the memory of a tensor that holds this value, and that nothing else refers to.
    void adopt(const at::Tensor& result) {
        auto held = storage.lock();
        c10::StorageImpl& from = *storage_of(result).unsafeGetStorageImpl();
        if (held && held->data()) bytes_of(c10::Storage(held)).copy_(bytes_of(storage_of(result)));
        else if (held) held->set_data_ptr_noswap(from.set_data_ptr(at::DataPtr(nullptr, from.device())));
        step.reset(), ahead.reset();
    }

private:
    Tail::Stage stage() const { return lineage.tail.last(); }

    // `resize_` gives a storage memory without asking for it.
    at::Tensor bytes_of(c10::Storage memory) const {
        const c10::DispatchKeySet keys = keys_of(memory.device());
        const auto dtype = caffe2::TypeMeta::Make<uint8_t>();
        at::Tensor bytes = at::detail::make_tensor<c10::TensorImpl>(std::move(memory), keys, dtype);
        bytes.unsafeGetTensorImpl()->set_sizes_contiguous({int64_t(nbytes)});
        return bytes;
    }
};

}  // namespace autotuned
