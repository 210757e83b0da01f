// Whether one of our types can stand for the header's. We declare enums as int and handles as void*, so types are
// compared as the calling convention sees them: by register class and size.
#include <stddef.h>
#include <stdint.h>

#include <type_traits>

namespace abi_check {

template <class T, class = void> constexpr bool complete = false;
template <class T> constexpr bool complete<T, std::enable_if_t<(sizeof(T) > 0) && !std::is_function_v<T>>> = true;

template <class T> constexpr bool integer = std::is_integral_v<T> || std::is_enum_v<T> || std::is_pointer_v<T>;

template <class Ours, class Theirs> constexpr bool same();

template <class Ours, class Theirs> struct Signature : std::false_type {};
template <class OurResult, class... Ours, class TheirResult, class... Theirs>
struct Signature<OurResult(Ours...), TheirResult(Theirs...)> {
    static constexpr bool value = [] {
        if constexpr (sizeof...(Ours) == sizeof...(Theirs))
            return same<OurResult, TheirResult>() && (same<Ours, Theirs>() && ...);
        return false;
    }();
};
template <class Ours, class Result, class... Theirs>
struct Signature<Ours, Result(Theirs...) noexcept> : Signature<Ours, Result(Theirs...)> {};

template <class Ours, class Theirs> constexpr bool same() {
    using std::remove_pointer_t;
    if constexpr (std::is_void_v<Ours> || std::is_void_v<Theirs>) {
        return std::is_void_v<Ours> && std::is_void_v<Theirs>;
    } else if constexpr (std::is_function_v<Ours> || std::is_function_v<Theirs>) {
        return Signature<Ours, Theirs>::value;
    } else if constexpr (std::is_array_v<Ours> && std::is_array_v<Theirs>) {
        return sizeof(Ours) == sizeof(Theirs) && same<std::remove_extent_t<Ours>, std::remove_extent_t<Theirs>>();
    } else if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
        // What is pointed to counts where both sides spell it out: an int* is no size_t*.
        using Our = remove_pointer_t<Ours>;
        using Their = remove_pointer_t<Theirs>;
        if constexpr ((complete<Our> && complete<Their>) || (std::is_function_v<Our> && std::is_function_v<Their>))
            return same<Our, Their>();
        return true;
    } else {
        return sizeof(Ours) == sizeof(Theirs) && integer<Ours> == integer<Theirs> &&
               std::is_floating_point_v<Ours> == std::is_floating_point_v<Theirs>;
    }
}

}  // namespace abi_check
