// A C++ library that links to the real libtvm_ffi.so, and throws.
#include <tvm/ffi/function.h>

static int64_t Increment(int64_t number) { return number + 1; }
static tvm::ffi::Any Apply(tvm::ffi::Function function, tvm::ffi::AnyView argument) { return function(argument); }

TVM_FFI_DLL_EXPORT_TYPED_FUNC(increment, Increment);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(apply, Apply);
