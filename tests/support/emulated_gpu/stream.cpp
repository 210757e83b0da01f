// Gives PyTorch's CPU the events of a device that works behind the host. Its queue is only the time when that ends.
#define final  // PyTorch 2.9 forbids deriving from the CPU's own implementation
#include <c10/core/impl/DeviceGuardImplInterface.h>
#undef final

#include <algorithm>
#include <chrono>

namespace {

using Clock = std::chrono::steady_clock;
Clock::time_point done_at, waited_at;

struct WithEvents : c10::impl::NoOpDeviceGuardImpl<c10::DeviceType::CPU> {
    struct Event {
        Clock::time_point recorded_at, done_at;
    };

    void record(void** event, const c10::Stream&, c10::DeviceIndex, c10::EventFlag) const override {
        *event = new Event{Clock::now(), done_at};
    }
    bool queryEvent(void* given) const override {
        const Event& event = *static_cast<Event*>(given);
        return event.recorded_at <= waited_at || event.done_at <= Clock::now();
    }
    void destroyEvent(void* event, c10::DeviceIndex) const noexcept override { delete static_cast<Event*>(event); }
};

const c10::impl::DeviceGuardImplRegistrar registrar(c10::DeviceType::CPU, new WithEvents);

}  // namespace

extern "C" void enqueue(int64_t nanoseconds) {
    done_at = std::max(done_at, Clock::now()) + std::chrono::nanoseconds(nanoseconds);
}

extern "C" void synchronize() { done_at = waited_at = Clock::now(); }
