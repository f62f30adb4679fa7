/* Calls a compiled model once, on a machine that has no Python: host SLACK LIBRARY
 *
 * Standard input has the numbers of inputs and of outputs, and then for each tensor its type code, bits, rank and
 * dimensions, all as int64, and its bytes. Standard output gets the outputs' bytes. The exit status is 1 if the
 * library declined the call, and 2 after any other failure. */
#define _DEFAULT_SOURCE
#include <dlfcn.h>
#include <fenv.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "wootz_model.h"

static void require(int holds, const char* otherwise) {
    if (holds) return;
    fprintf(stderr, "%s\n", otherwise);
    exit(2);
}

static int64_t read_number(void) {
    int64_t number;
    require(fread(&number, sizeof number, 1, stdin) == 1, "the input ends early");
    return number;
}

static size_t bytes_of(const WootzTensor* tensor) {
    size_t bytes = tensor->dtype.bits / 8;
    for (int axis = 0; axis < tensor->ndim; axis++) bytes *= tensor->shape[axis];
    return bytes;
}

static size_t slack;

/* Memory with `slack` bytes on both sides, and then an inaccessible page, so that going beyond a tensor is a crash. */
static void* fenced(size_t bytes) {
    bytes += 2 * slack;
    size_t page = sysconf(_SC_PAGESIZE), room = (bytes + page - 1) / page * page;
    char* start = mmap(NULL, room + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(start != MAP_FAILED && !mprotect(start + room, page, PROT_NONE), "out of memory");
    return start + room - bytes + slack;
}

static WootzTensor* read_tensor(void) {
    WootzTensor* tensor = fenced(sizeof *tensor);
    tensor->device.device_type = WOOTZ_CPU;
    tensor->dtype.code = read_number();
    tensor->dtype.bits = read_number();
    tensor->dtype.lanes = 1;
    tensor->ndim = read_number();
    tensor->shape = fenced(tensor->ndim * sizeof(int64_t));
    for (int axis = 0; axis < tensor->ndim; axis++) tensor->shape[axis] = read_number();
    tensor->data = fenced(bytes_of(tensor));
    require(fread(tensor->data, 1, bytes_of(tensor), stdin) == bytes_of(tensor), "the input ends early");
    return tensor;
}

int main(int count, char** words) {
    require(count == 3, "usage: host SLACK LIBRARY");
    slack = atoi(words[1]);
    void* library = dlopen(words[2], RTLD_NOW);
    require(library != NULL, dlerror());
    __typeof__(__tvm_ffi_main)* call = dlsym(library, "__tvm_ffi_main");
    __typeof__(wootz_last_error)* last_error = dlsym(library, "wootz_last_error");
    require(call && last_error, "the library is not a model");

    int64_t inputs = read_number(), total = inputs + read_number();
    WootzValue *arguments = fenced(total * sizeof *arguments), result = {0};
    for (int at = 0; at < total; at++) arguments[at] = (WootzValue){WOOTZ_TENSOR_POINTER, 0, read_tensor()};

    /* The library must neither use this mode, nor leave its own behind. */
    fesetround(FE_TOWARDZERO);
    if (call(NULL, arguments, total, &result)) {
        fprintf(stderr, "%s\n", last_error());
        return 1;
    }
    volatile float least = 0x1p-126f, one = 1, half = least / 2, below = one - least;
    require(half != 0 && below < 1, "the call changed the floating-point mode");

    for (int at = inputs; at < total; at++) {
        const WootzTensor* output = arguments[at].pointer;
        require(fwrite(output->data, 1, bytes_of(output), stdout) == bytes_of(output), "cannot write the outputs");
    }
    require(!dlclose(library), "cannot unload the library");
    return 0;
}
