/* Calls a compiled library through libwootz, and in a worker process if $GUEST_WORKER names that program. */
#include <stdlib.h>
#include <unistd.h>

#include "guest.h"
#include "wootz.h"

static int shortage(int status) {
    WootzError* error = wootz_error_take();
    assert(status != WOOTZ_OK && status != WOOTZ_INTERNAL_ERROR && error && error->message.size > 0);
    wootz_object_release(&error->header);
    return OUT_OF_MEMORY;
}

Model* load(const char* path) {
    WootzModel* model;
    WootzDriverOptions options = {.size = sizeof options, .program = getenv("GUEST_WORKER")};
    int status = options.program ? wootz_model_load_in_worker(path, &options, &model) : wootz_model_load(path, &model);
    if (status != WOOTZ_OK) shortage(status);
    return (Model*)model;
}

void unload(Model* model) { wootz_model_free((WootzModel*)model); }

Caller* new_caller(Model* model) {
    WootzExecution* execution;
    assert(wootz_execution_new((WootzModel*)model, &execution) == WOOTZ_OK);
    return (Caller*)execution;
}

void free_caller(Caller* caller) { wootz_execution_free((WootzExecution*)caller); }

int runner_id(Model* model) {
    uint32_t id = getpid();
    assert(wootz_model_worker_ids((WootzModel*)model, &id, 1, &(uint64_t){0}) == WOOTZ_OK);
    return id;
}

int call(Caller* caller, int variant, int may_keep_loaded, int64_t rows, float* x, float* y, float* total) {
    (void)may_keep_loaded;
    WootzExecution* execution = (WootzExecution*)caller;
    int64_t shape[] = {rows, WIDTH}, strides[] = {1, rows};
    uint64_t bytes = rows * WIDTH * sizeof(float);
    WootzArgument input = wootz_at_pointer(x, bytes), output = wootz_at_pointer(y, bytes);
    WootzArgument sum = wootz_at_pointer(total, sizeof *total);
    input.rank = output.rank = 2, input.shape = output.shape = shape, input.strides = strides;
    assert(wootz_execution_clear(execution) == WOOTZ_OK);
    assert(wootz_execution_bind_input(execution, 0, &input) == WOOTZ_OK);
    assert(wootz_execution_bind_output(execution, 0, &output) == WOOTZ_OK);
    assert(wootz_execution_bind_output(execution, 1, &sum) == WOOTZ_OK);

    /* A deadline and a run in the background each take a thread. */
    if (variant % 3 == 1) assert(wootz_execution_set_deadline(execution, 3600ull * 1000000000) == WOOTZ_OK);
    if (variant % 3 == 2) assert(wootz_execution_start(execution) == WOOTZ_OK);
    int status = variant % 3 == 2 ? wootz_execution_wait(execution) : wootz_execution_run(execution);
    assert(status == WOOTZ_OK || status == WOOTZ_OUT_OF_MEMORY || status == WOOTZ_WORKER_ERROR ||
           status == WOOTZ_POOL_ERROR);
    return status == WOOTZ_OK ? OK : shortage(status);
}

void call_wrongly(Caller* caller) {
    WootzArgument scalar = wootz_at_pointer(&(float){0}, sizeof(float));
    assert(wootz_execution_bind_input((WootzExecution*)caller, 0, &scalar) == WOOTZ_WRONG_SHAPE);
    WootzError* error = wootz_error_take();
    assert(strstr(error->message.data, "is dynamic"));
    wootz_object_release(&error->header);
}
