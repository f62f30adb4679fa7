/* The packed call from plain C, on a model of f32[batch, 5] that takes "left" and "right" to "sum" and "product". */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "wootz_model.h"

#define CHECK(condition) ((condition) ? (void)0 : fail(__LINE__, #condition))

enum { BATCH = 3, WIDTH = 5, COUNT = BATCH * WIDTH, LEFT = 0, RIGHT, SUM, PRODUCT, ARGUMENTS };
static const float UNTOUCHED = -7;

static void fail(int line, const char* condition) {
    fprintf(stderr, "line %d: %s is false; the last error was \"%s\"\n", line, condition, wootz_last_error());
    exit(1);
}

/* Each tensor has a spare element at its end, to show a write that goes too far. */
static float data[ARGUMENTS][COUNT + 1];
static int64_t shapes[ARGUMENTS][2];
static WootzTensor tensors[ARGUMENTS];
static WootzValue arguments[ARGUMENTS], result;

static void prepare(int64_t batch) {
    for (int at = 0; at < ARGUMENTS; at++) {
        for (int i = 0; i <= COUNT; i++) data[at][i] = at == LEFT ? i : at == RIGHT ? 2 : UNTOUCHED;
        shapes[at][0] = batch;
        shapes[at][1] = WIDTH;
        tensors[at] = (WootzTensor){data[at], {WOOTZ_CPU, 0}, 2, {WOOTZ_FLOAT, 32, 1}, shapes[at], NULL, 0};
        arguments[at] = (WootzValue){WOOTZ_TENSOR_POINTER, 0, &tensors[at]};
    }
}

static int call(int32_t count) { return __tvm_ffi_main(NULL, arguments, count, &result); }

static int is_refused(int32_t count, const char* name) {
    return call(count) == -1 && strstr(wootz_last_error(), name) && result.type_index == WOOTZ_NONE &&
           data[SUM][0] == UNTOUCHED;
}

static void outputs_are_written_in_place(void) {
    for (int batch = 0; batch <= BATCH; batch++) {
        prepare(batch);
        CHECK(call(4) == 0);
        for (int i = 0; i <= COUNT; i++) {
            CHECK(data[SUM][i] == (i < batch * WIDTH ? i + 2 : UNTOUCHED));
            CHECK(data[PRODUCT][i] == (i < batch * WIDTH ? i * 2 : UNTOUCHED));
        }
    }
}

static void results_are_allocated_and_serve_as_inputs(void) {
    prepare(BATCH);
    CHECK(call(2) == 0 && result.type_index == WOOTZ_ARRAY_OBJECT);
    WootzValue first = result;
    const WootzArrayObject* outputs = first.pointer;
    CHECK(outputs->size == 2 && outputs->items[0].type_index == WOOTZ_TENSOR_OBJECT);
    const WootzTensor* sum = &((WootzTensorObject*)outputs->items[0].pointer)->tensor;
    CHECK(sum->ndim == 2 && sum->shape[0] == BATCH && sum->shape[1] == WIDTH);

    result = (WootzValue){WOOTZ_NONE, 0, NULL};
    memcpy(arguments, outputs->items, 2 * sizeof(WootzValue));
    CHECK(call(4) == 0);
    for (int i = 0; i < COUNT; i++) CHECK(data[SUM][i] == (i + 2) + i * 2);
    wootz_release(&first);
}

static void strides_and_offsets_are_followed(void) {
    int64_t backwards[2] = {-WIDTH, -1};
    prepare(BATCH);
    tensors[LEFT].strides = backwards;
    tensors[LEFT].byte_offset = (COUNT - 1) * sizeof(float);
    CHECK(call(4) == 0);
    for (int i = 0; i < COUNT; i++) CHECK(data[SUM][i] == COUNT - 1 - i + 2);
}

static void bad_arguments_are_refused_by_name(void) {
    prepare(BATCH);
    CHECK(is_refused(0, "left") && is_refused(1, "right") && is_refused(3, "right"));
#define REFUSED(change, name) (prepare(BATCH), change, CHECK(is_refused(4, name)))
    REFUSED(arguments[RIGHT].type_index = WOOTZ_NONE, "right");
    REFUSED(arguments[RIGHT].pointer = NULL, "right");
    REFUSED(tensors[RIGHT].data = NULL, "right");
    REFUSED(tensors[RIGHT].dtype.code = WOOTZ_INT, "right");
    REFUSED(tensors[RIGHT].device.device_type = WOOTZ_CPU + 1, "right");
    REFUSED(tensors[LEFT].ndim = 1, "left");
    REFUSED(shapes[LEFT][0] = -1, "left");
    REFUSED(shapes[LEFT][1] = WIDTH - 1, "left");
    REFUSED(shapes[RIGHT][0] = BATCH - 1, "right");
    REFUSED(shapes[PRODUCT][0] = BATCH - 1, "product");
}

int main(void) {
    CHECK(strcmp(wootz_last_error(), "") == 0);
    bad_arguments_are_refused_by_name();
    outputs_are_written_in_place();
    results_are_allocated_and_serve_as_inputs();
    strides_and_offsets_are_followed();
    return 0;
}
