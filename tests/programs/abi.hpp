// Calls functions with a pattern in every argument, and plays the driver that checks what arrives.
// All types come from the real headers, and none from gputrace's table.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <initializer_list>
#include <type_traits>
#include <utility>

// In the generated driver, every export notes its name and jumps to `abi_driver`.
extern "C" {
extern void *abi_driver;
extern const char *abi_reached;
}

static const char *current;
static bool succeeding, arrived;
// Bit n is set if gputrace adds to argument n on purpose.
static unsigned added_to;
alignas(64) static char arena[24][1 << 17];

static void check(bool holds, const char *what, int index) {
    if (!holds) std::fprintf(stderr, "%s: %s %d was changed\n", current, what, index), std::exit(1);
}

// A call that is going to succeed gets small numbers, as they may be counts.
template <class T> T pattern(int index) {
    if constexpr (std::is_pointer_v<T>) return (T)(void *)arena[index];
    else if constexpr (std::is_floating_point_v<T>) return index + 0.25;
    else {
        T value;
        for (size_t at = 0; at < sizeof value; at++) ((char *)&value)[at] = at == 0 ? index + 1 : succeeding ? 0 : 0x20 + at;
        return value;
    }
}

template <class T> void show(T value) {
    uint64_t bits = 0;
    if constexpr (std::is_floating_point_v<T>) std::printf(" %g", value);
    else if constexpr (std::is_class_v<T>) std::printf(" -");
    else std::memcpy(&bits, &value, sizeof value), std::printf(" %lu", bits);
}

template <class T> bool same(T a, T b) { return !std::memcmp(&a, &b, sizeof a); }
template <class T> void set_status(T) {}
static void set_status(int *status) { *status = !succeeding; }
static int refuse() { return 1; }

template <class R> R result() {
    if constexpr (std::is_pointer_v<R>) return pattern<R>(23);
    else if constexpr (!std::is_void_v<R>) return succeeding ? R() : pattern<R>(23);
}

template <class R, class... A> R driver(A... arguments) {
    // gputrace's own queries are refused. One that comes before a free is of CUDA's, so it returns a status.
    if constexpr (std::is_enum_v<R>)
        if (std::strcmp(abi_reached, current)) return R(1);
    abi_driver = (void *)refuse;
    arrived = !std::strcmp(abi_reached, current);
    int index = 0;
    ((check(same(arguments, pattern<A>(index)) || added_to >> index & 1, "argument", index), index++), ...);
    if constexpr (std::is_pointer_v<R>) ((--index ? void() : set_status(arguments)), ...);
    return result<R>();
}

template <class R, class... A, size_t... I> void call(R (*function)(A...), std::index_sequence<I...>) {
    abi_driver = (void *)driver<R, A...>;
    arrived = false;
    if constexpr (std::is_void_v<R>) function(pattern<A>(I)...);
    else check(same(function(pattern<A>(I)...), result<R>()), "result", 0);
    check(arrived, "target", 0);
    std::printf("%s", current);
    (show(pattern<A>(I)), ...);
    std::puts("");
    for (char *place : arena) std::memset(place, 0, 8);
}

// Through the export as a failure, and through a pointer from dlsym as a success.
template <class R, class... A> void test(const char *name, R (*function)(A...), unsigned added) {
    added_to = std::strcmp(std::getenv("GPU_TRACE"), "none") ? added : 0;
    static void *library = dlopen("libdriver.so", RTLD_NOW);
    current = name;
    for (bool succeed : {false, true}) {
        succeeding = succeed;
        call(succeed ? (R (*)(A...))dlsym(library, name) : function, std::index_sequence_for<A...>());
    }
}
