// One call of an operator that fusion has taken, and how it runs when it is not deferred.
#pragma once

#include "norm_sizes.h"
#include "watched.h"

namespace autotuned {

class Visit : Trust {
public:
    const Operation& operation;
    NormSizes& sizes = NormSizes::current();
    uint64_t history = 0;  // of the calls before this one
    bool has_watched = false;
    static inline thread_local std::vector<std::weak_ptr<Cell>> inner_sums;  // that a link has just followed

    template <class... Args>
    explicit Visit(const Operation& operation, const Args&... args) : operation(operation) {
        (add(args), ...), remember();
    }

    bool may_join() const {
        const bool is_promising = operation.role == Role::CONVOLVES
                                      ? !sizes.trains && sizes.watches()
                                      : has_watched && operation.role >= Role::COPIES;
        return is_promising && first_ && is_on_default_ && is_plain(*first_);
    }

    // A pending sum holds both its terms. One that the program still keeps after its chain should end that chain.
    void fill_kept_sums() const {
        if (!has_watched || inner_sums.empty() || !is_on_default_ || operation.role == Role::CASTS) return;
        Lock lock;
        for (const auto& weak : std::exchange(inner_sums, {}))
            if (const auto sum = weak.lock()) sum->fill_for_stranger();
    }

    // Before PyTorch's kernel, or ours, runs. The chain that the call belongs to accounts for the `expected` cells.
    void prepare(std::initializer_list<Cell*> expected = {}) {
        if (!has_watched || !is_on_default_) return;
        Lock lock;
        for (const at::Tensor* tensor : tensors_) {
            Cell& cell = *cell_of(*tensor);
            if (operation.role != Role::VIEWS && operation.role != Role::ALLOCATES) {
                if (!std::ranges::count(expected, &cell)) cell.note_stranger();
                cell.fill();
            }
            cells.push_back(&cell);
        }
        if (Cell* written = operation.in_place ? cell_of(*first_) : nullptr) written->before_write();
        for (const at::Tensor* tensor : tensors_) aliases_.push_back(storage_of(*tensor).use_count());
    }

    // For each of its results.
    void finish(at::Tensor& result) {
        if (operation.role == Role::VIEWS) {
            bool is_alias = !cells.empty() && storage_of(result).is_alias_of(storage_of(*first_));
            if (is_alias) rewrap(result, Watched::of(*first_)->cell), ++aliases_[0];
        } else if (!operation.in_place && result.defined() && is_whole(result) && sizes.has(result.numel()) &&
                   !Watched::of(result) && result.device() == first_->device() &&
                   is_on_default_stream(result.device())) {
            watch(result);
        }
    }
    template <class... Results>
    void finish(std::tuple<Results...>& results) {
        std::apply([&](auto&... each) { (finish(each), ...); }, results);
    }
    void finish(bool) {}

    // A kernel that another library registered may have kept an alias after all.
    void check_aliases() {
        for (size_t i = 0; i < cells.size(); ++i)
            if (storage_of(*tensors_[i]).use_count() > aliases_[i]) cells[i]->expose(Cell::EXPOSED_FOR_GOOD);
    }

    void expose_all() const {
        for (const at::Tensor* tensor : tensors_) Watched::of(*tensor)->ask(Cell::EXPOSED_FOR_GOOD);
    }

    static Visit& current() { return *static_cast<Visit*>(Trust::current); }

private:
    const at::Tensor* first_ = nullptr;
    c10::SmallVector<const at::Tensor*, 4> tensors_;  // those that are watched
    c10::SmallVector<size_t, 4> aliases_;
    bool is_on_default_ = true;

    void remember() {
        if (operation.role == Role::VIEWS || !first_ || !is_plain(*first_)) return;
        // An input on the wrong device is PyTorch's to refuse.
        if (operation.is_norm() && first_->key_set().has(operation.key)) sizes.consider(*first_);
        static thread_local uint64_t calls = 0;  // each of the last few has shifted its bits in
        history = calls;
        if (!sizes.has(first_->numel())) return;
        // A gradient's call tells by its saved tensors whether a norm comes next, as in all blocks but the first.
        const bool follows_norm = in_backward() && std::ranges::any_of(tensors_, [](const at::Tensor* tensor) {
            return cell_of(*tensor)->lineage.input != 0;
        });
        calls = calls << 11 ^ mixed(2 * operation.place + follows_norm, first_->numel()) >> 53;
    }

    template <class Other>
    void add(const Other&) {}

    void add(const at::ITensorListRef& list) {
        for (const at::Tensor& tensor : list) add(tensor);
    }

    // Optional tensors are small ones, which are exposed like those of any other operator.
    void add(const at::Tensor& tensor) {
        if (!first_ && tensor.defined()) first_ = &tensor;
        if (const Cell* cell = cell_of(tensor); !cell || cell->is_settled()) return;
        tensors_.push_back(&tensor), has_watched = true;
        is_on_default_ &= is_on_default_stream(tensor.device());
    }
};

// A call that may join a chain. It holds the lock, and has its arguments on a stack.
class JoiningCall {
public:
    JoiningCall(Visit& visit, c10::DispatchKeySet keys, c10::Stack& stack)
        : visit_(visit), operation_(visit.operation), keys_(keys), stack_(stack) {}

protected:
    Lock lock_;
    Visit& visit_;
    const Operation& operation_;
    const c10::DispatchKeySet keys_;
    c10::Stack& stack_;
    std::shared_ptr<Site> site_;

    Site& find_site() { return *(site_ = Site::of(operation_, stack_, visit_.history)); }

    // The arguments on the stack give way to the results.
    void run_unfused(std::initializer_list<Cell*> expected = {}) {
        visit_.prepare(expected);
        lock_.without([&] { operation_.next.callBoxed(operation_.aten, keys_, &stack_); });
        for (c10::IValue& result : stack_)
            if (result.isTensor()) visit_.finish(result.toTensor());
        visit_.check_aliases();
    }
};

// What the kernel that has just run says about its site. `like` is the operand that its first result must resemble.
inline bool learn(Site& site, const c10::Stack& results, const at::Tensor& like, at::ScalarType dtype) {
    const at::Tensor& first = results[0].toTensor();
    site.is_unsuitable = !first.defined() || !are_aligned(first, like) || first.scalar_type() != dtype;
    site.results.resize(results.size());
    for (size_t i = 0; i < results.size(); ++i)
        if (results[i].isTensor() && results[i].toTensor().defined())
            site.results[i] = Site::Result::of(results[i].toTensor());
    return !site.is_unsuitable && guarded(first);
}

}  // namespace autotuned
