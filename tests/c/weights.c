/* Prints a line for each linked weight, and checks that every way of finding it agrees. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "wootz_model.h"

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))

static void print_hex(const void* data, uint64_t bytes) {
    for (uint64_t at = 0; at < bytes; at++) printf("%02x", ((const unsigned char*)data)[at]);
}

int main(void) {
    WootzWeight weight, again;
    WootzValue result = {0};
    uint64_t count = 0;
    for (; wootz_weight_at(count, &weight) == 0; count++) {
        const WootzTensor* tensor = &weight.tensor;
        CHECK(wootz_weight_named(weight.name, weight.name_length, &again) == 0);
        CHECK(memcmp(&weight, &again, sizeof weight) == 0 && weight.name[weight.name_length] == 0);
        CHECK((uintptr_t)tensor->data % WOOTZ_ALIGNMENT == 0 && tensor->device.device_type == WOOTZ_CPU);
        if (strlen(weight.name) == weight.name_length) {
            WootzValue name = {WOOTZ_C_STRING, 0, (void*)weight.name};
            CHECK(__tvm_ffi_weight(NULL, &name, 1, &result) == 0 && result.type_index == WOOTZ_TENSOR_OBJECT);
            CHECK(memcmp(&((WootzTensorObject*)result.pointer)->tensor, tensor, sizeof *tensor) == 0);
            wootz_release(&result);
        }
        print_hex(weight.name, weight.name_length);
        printf(" %d:%d [", tensor->dtype.code, tensor->dtype.bits);
        for (int axis = 0; axis < tensor->ndim; axis++) printf("%ld,", (long)tensor->shape[axis]);
        printf("] %s ", weight.packed ? "packed" : "plain");
        print_hex(tensor->data, weight.bytes);
        printf("\n");
    }
    CHECK(__tvm_ffi_weight_count(NULL, NULL, 0, &result) == 0 && (uintptr_t)result.pointer == count);
    WootzValue absent = {WOOTZ_C_STRING, 0, "absent"};
    CHECK(wootz_weight_named("absent", 6, &again) == -1 && __tvm_ffi_weight(NULL, &absent, 1, &result) == -1);
    CHECK(wootz_weight_at(UINT64_MAX, &again) == -1);
    return 0;
}
