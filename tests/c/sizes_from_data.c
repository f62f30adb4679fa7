/* Outputs whose shapes depend on data, through wootz_run and through an execution. Its argument is the model `sifting`.
 * Every buffer is on the heap, with no byte to spare, so that valgrind sees an overrun. */
#define _POSIX_C_SOURCE 200809L
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "wootz.h"

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))
#define OK(call) CHECK((call) == WOOTZ_OK)

static float x[5] = {0, 7, 0, -2, 3};
static int64_t length = 5, trips = 1000;

static void check_history(const float* history, const int64_t* shape) {
    CHECK(shape[0] == trips && shape[1] == 3);
    for (int trip = 0; trip < trips; trip++) CHECK(history[3 * trip] == 8 + trip && history[3 * trip + 2] == 4 + trip);
}

/* The workspace and the buffer for `history` start too small, and `kept` is allocated by the library. */
static void grow_until_it_fits(int32_t (*run)(const WootzContext*, WootzArguments*)) {
    WootzTensor inputs[2] = {{x, {WOOTZ_CPU, 0}, 1, {WOOTZ_FLOAT, 32, 1}, &length, NULL, 0},
                             {&trips, {WOOTZ_CPU, 0}, 0, {WOOTZ_INT, 64, 1}, NULL, NULL, 0}};
    int64_t shape[2];
    WootzOutput outputs[2] = {
        {.binding = WOOTZ_BIND_ALLOCATE},
        {.tensor = {.data = malloc(4), .ndim = 2, .shape = shape}, .binding = WOOTZ_BIND_BUFFER, .capacity = 4}};
    WootzArguments arguments = {sizeof arguments, inputs, 2, outputs, 2, WOOTZ_ALIGNMENT};
    WootzContext context = {.size = sizeof context};
    int32_t status = WOOTZ_INSUFFICIENT_WORKSPACE;
    for (int attempts = 0; status != WOOTZ_OK; attempts++) {
        CHECK(attempts < 40);
        if (status == WOOTZ_INSUFFICIENT_OUTPUT) {
            free(outputs[1].tensor.data);
            outputs[1].tensor.data = malloc(outputs[1].capacity = outputs[1].bytes);
        } else {
            CHECK(status == WOOTZ_INSUFFICIENT_WORKSPACE && arguments.workspace_needed > context.workspace_bytes);
            free(context.workspace);
            OK(posix_memalign(&context.workspace, WOOTZ_ALIGNMENT, context.workspace_bytes = arguments.workspace_needed));
        }
        status = run(&context, &arguments);
    }
    CHECK(outputs[0].bytes == 12 && ((float*)outputs[0].tensor.data)[1] == -2);
    check_history(outputs[1].tensor.data, shape);
    free(outputs[0].tensor.data), free(outputs[1].tensor.data), free(context.workspace);
}

static void ask_for_the_shape(const WootzModel* model) {
    WootzArgument values = wootz_at_pointer(x, sizeof x), count = wootz_at_pointer(&trips, sizeof trips);
    WootzArgument unwanted = wootz_no_value(), history = wootz_at_pointer(malloc(4), 4);
    values.rank = 1, values.shape = &length;
    WootzExecution* e;
    int64_t shape[2];
    uint64_t rank;
    OK(wootz_execution_new(model, &e) || wootz_execution_bind_input(e, 0, &values) ||
       wootz_execution_bind_input(e, 1, &count) || wootz_execution_bind_output(e, 0, &unwanted) ||
       wootz_execution_bind_output(e, 1, &history));
    CHECK(wootz_execution_output_shape(e, 1, shape, 2, &rank) == WOOTZ_NOT_YET_KNOWN);
    CHECK(wootz_execution_run(e) == WOOTZ_INSUFFICIENT_OUTPUT);
    wootz_object_release(&wootz_error_take()->header);
    OK(wootz_execution_output_shape(e, 1, shape, 2, &rank));
    history.length = shape[0] * shape[1] * sizeof(float);
    history.pointer = realloc(history.pointer, history.length);
    OK(wootz_execution_bind_output(e, 1, &history) || wootz_execution_run(e));
    check_history(history.pointer, shape);
    wootz_execution_free(e);
    free(history.pointer);
}

int main(int count, char** arguments) {
    void* library = dlopen(arguments[count - 1], RTLD_NOW);
    CHECK(library != NULL);
    int32_t (*run)(const WootzContext*, WootzArguments*);
    *(void**)&run = dlsym(library, "wootz_run");
    grow_until_it_fits(run);
    dlclose(library);

    WootzModel* model;
    OK(wootz_model_load(arguments[count - 1], &model));
    ask_for_the_shape(model);
    wootz_model_free(model);
}
