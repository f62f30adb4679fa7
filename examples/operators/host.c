/* Supplies the external function of largest.onnx from C.
 *
 *   cargo run -p wootz --example external_operator -- largest.so
 *   cc -I include examples/operators/host.c ./largest.so -o host && ./host
 */
#include <stdio.h>

#include "wootz_model.h"

/* The arguments are the node's input, the operand that the shape rule made of k, and the output. */
static int largest(void* handle, const WootzValue* arguments, int32_t count, WootzValue* result) {
    (void)handle, (void)count;
    const WootzTensor *x = arguments[0].pointer, *y = arguments[2].pointer;
    int64_t k = *(const int64_t*)((const WootzTensor*)arguments[1].pointer)->data;
    int64_t rows = x->shape[0], columns = x->shape[1];
    if (k > columns) {
        *result = (WootzValue){WOOTZ_C_STRING, 0, "ValueError: a row has fewer than k elements"};
        return -1;
    }
    for (int64_t row = 0; row < rows; row++) {
        float* kept = (float*)y->data + row * k;
        for (int64_t column = 0; column < columns; column++) {
            float element = ((const float*)x->data)[row * columns + column];
            int64_t place = column < k ? column : k;
            for (; place > 0 && kept[place - 1] < element; place--) {
                if (place < k) kept[place] = kept[place - 1];
            }
            if (place < k) kept[place] = element;
        }
    }
    return 0;
}

static const WootzExternal externals[] = {{"wootz.onnx.run.demo.Largest", largest, NULL}, {NULL, NULL, NULL}};

int main(void) {
    float x[] = {1, -5, 3, -2, 0.5f, 4}, y[4];
    int64_t x_shape[] = {2, 3}, y_shape[] = {2, 2};
    WootzTensor input = {x, {WOOTZ_CPU, 0}, 2, {WOOTZ_FLOAT, 32, 1}, x_shape, NULL, 0};
    WootzTensor output = {y, {WOOTZ_CPU, 0}, 2, {WOOTZ_FLOAT, 32, 1}, y_shape, NULL, 0};
    WootzValue arguments[] = {{WOOTZ_TENSOR_POINTER, 0, &input}, {WOOTZ_TENSOR_POINTER, 0, &output}};

    wootz_set_externals(externals);
    if (__tvm_ffi_main(NULL, arguments, 2, NULL) != 0) {
        fprintf(stderr, "%s\n", wootz_last_error());
        return 1;
    }
    printf("%g %g %g %g\n", y[0], y[1], y[2], y[3]);
    return 0;
}
