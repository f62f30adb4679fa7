/* Calls a compiled library with nothing of wootz but its header. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "guest.h"
#include "wootz_model.h"

/* Both kinds of handle are the dynamic loader's. */
#define SYMBOL(handle, name) ((__typeof__(name)*)dlsym(handle, #name))

Model* load(const char* path) { return dlopen(path, RTLD_NOW); }
void unload(Model* model) { assert(dlclose(model) == 0); }
Caller* new_caller(Model* model) { return (Caller*)model; }
void free_caller(Caller* caller) { assert(caller); }
int runner_id(Model* model) { return model ? getpid() : 0; }

static WootzTensor floats(float* data, int32_t rank, int64_t* shape, int64_t* strides) {
    return (WootzTensor){data, {WOOTZ_CPU, 0}, rank, {WOOTZ_FLOAT, 32, 1}, shape, strides, 0};
}

static int shortage(Caller* caller) {
    assert(strstr(SYMBOL(caller, wootz_last_error)(), "out of memory"));
    return OUT_OF_MEMORY;
}

int call(Caller* caller, int variant, int may_keep_loaded, int64_t rows, float* x, float* y, float* total) {
    int64_t shape[] = {rows, WIDTH}, strides[] = {1, rows};
    WootzTensor tensors[] = {floats(x, 2, shape, strides), floats(y, 2, shape, NULL), floats(total, 0, NULL, NULL)};
    WootzValue values[3], result = {WOOTZ_NONE, 0, NULL};
    for (int at = 0; at < 3; at++) values[at] = (WootzValue){WOOTZ_TENSOR_POINTER, 0, &tensors[at]};
    size_t bytes = rows * WIDTH * sizeof(float);

    if (variant % 3 == 1) {
        WootzOutput outputs[] = {{floats(NULL, 2, NULL, NULL), WOOTZ_BIND_ALLOCATE, 0, 0},
                                 {tensors[2], WOOTZ_BIND_EXACT, 0, 0}};
        WootzArguments arguments = {sizeof arguments, tensors, 1, outputs, 2, 0};
        int status = SYMBOL(caller, wootz_run)(NULL, &arguments);
        assert(status == WOOTZ_OK || status == WOOTZ_OUT_OF_MEMORY);
        if (status != WOOTZ_OK) return shortage(caller);
        if (bytes) memcpy(y, outputs[0].tensor.data, bytes);
        free(outputs[0].tensor.data);
    } else if (variant % 3 == 2 && may_keep_loaded) {
        if (SYMBOL(caller, __tvm_ffi_main)(NULL, values, 1, &result) != 0) return shortage(caller);
        WootzValue* items = ((WootzArrayObject*)result.pointer)->items;
        memcpy(y, ((WootzTensorObject*)items[0].pointer)->tensor.data, bytes);
        memcpy(total, ((WootzTensorObject*)items[1].pointer)->tensor.data, sizeof *total);
        wootz_release(&result);
    } else if (SYMBOL(caller, __tvm_ffi_main)(NULL, values, 3, NULL) != 0) {
        return shortage(caller);
    }
    return OK;
}

void call_wrongly(Caller* caller) {
    WootzTensor scalar = floats(&(float){0}, 0, NULL, NULL);
    WootzValue value = {WOOTZ_TENSOR_POINTER, 0, &scalar}, result = {WOOTZ_NONE, 0, NULL};
    assert(SYMBOL(caller, __tvm_ffi_main)(NULL, &value, 1, &result) == -1);
    const char* message = SYMBOL(caller, wootz_last_error)();
    assert(strstr(message, "expected rank 2") || strstr(message, "out of memory"));
}
