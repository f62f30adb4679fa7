// The peer of crates/wootz-ffi/examples/call_benchmark.rs: the same call, through tvm-ffi's C++ `Function`.
#include <tvm/ffi/function.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>

// As Rust's `black_box`: the compiler has to assume that the value was read and changed.
template <typename T>
static T opaque(T value) {
    asm volatile("" : : "r"(&value) : "memory");
    return value;
}

int main(int count, char** words) {
    const int64_t calls = count == 2 ? std::atoll(words[1]) : 0;
    if (calls <= 0) return 2;
    const auto add = tvm::ffi::Function::FromTyped([](int64_t a, int64_t b, int64_t c) { return a + b + c; });
    int64_t total = 0;
    const auto start = std::chrono::steady_clock::now();
    for (int64_t call = 0; call < calls; call++) {
        total += (*opaque(&add))(opaque(call), opaque<int64_t>(1), opaque<int64_t>(2)).cast<int64_t>();
    }
    const std::chrono::duration<double, std::nano> taken = std::chrono::steady_clock::now() - start;
    std::printf("{\"nanoseconds\": %f, \"total\": %lld}\n", taken.count() / calls, static_cast<long long>(total));
}
