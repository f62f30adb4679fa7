/* Calls the library of largest.onnx with its external function supplied in each way, and prints each outcome. */
#include <fenv.h>
#include <float.h>
#include <stdio.h>

#include "wootz_model.h"

#define NAME "wootz.onnx.run.demo.Largest"

/* Fails with its handle as the text. */
static int fail(void* handle, const WootzValue* arguments, int32_t count, WootzValue* result) {
    (void)arguments, (void)count;
    if (handle) *result = (WootzValue){WOOTZ_C_STRING, 0, handle};
    return -3;
}

static int describe(void* handle, const WootzValue* arguments, int32_t count, WootzValue* result) {
    (void)handle, (void)result;
    const WootzTensor* x = arguments[0].pointer;
    volatile float least = FLT_MIN, one = 1, small = 1e-20f;
    volatile float half = least / 2, sum = one + small;
    printf("%d tensors, strides %d %d, subnormal %d, rounds up %d; ", count, (int)x->strides[0], (int)x->strides[1],
           half != 0, sum > 1);
    return 0;
}

static void run(const WootzExternal* external) {
    float x[6] = {0};
    int64_t shape[] = {2, 3};
    WootzTensor input = {x, {WOOTZ_CPU, 0}, 2, {WOOTZ_FLOAT, 32, 1}, shape, NULL, 0};
    WootzOutput output = {.binding = WOOTZ_BIND_OMIT};
    WootzArguments arguments = {sizeof arguments, &input, 1, &output, 1, 0};
    WootzContext context = {.size = sizeof context, .externals = external, .external_count = external != NULL};
    int status = wootz_run(&context, &arguments);
    printf("%d%s%s\n", status, status ? " " : "", status ? wootz_last_error() : "");
}

int main(void) {
    run(&(WootzExternal){"another", describe, NULL});
    run(&(WootzExternal){NAME, fail, "IndexError: too far"});
    run(&(WootzExternal){NAME, fail, "KeyError: no such row"});
    run(&(WootzExternal){NAME, fail, "note: bad \xff"});
    run(&(WootzExternal){NAME, fail, NULL});
    wootz_set_externals((WootzExternal[]){{"another", fail, NULL}, {NAME, describe, NULL}, {NULL, NULL, NULL}});
    fesetround(FE_UPWARD);
    run(NULL);
    run(&(WootzExternal){NAME, fail, "TypeError: the context comes first"});
    wootz_set_externals(NULL);
    printf("%d %.40s\n", __tvm_ffi_main(NULL, &(WootzValue){WOOTZ_TENSOR_POINTER, 0,
           &(WootzTensor){NULL, {WOOTZ_CPU, 0}, 2, {WOOTZ_FLOAT, 32, 1}, (int64_t[]){0, 3}, NULL, 0}}, 1,
           &(WootzValue){0, 0, NULL}), wootz_last_error());
    return 0;
}
