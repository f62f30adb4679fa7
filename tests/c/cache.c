/* A cache that is updated in place through libwootz, here and in a worker. Its argument is the model `attention_step`. */
#include <stdio.h>
#include <stdlib.h>

#include "wootz.h"

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))
#define OK(call) CHECK((call) == WOOTZ_OK)

enum { HEADS = 2, CAPACITY = 6, SIZE = 8, STEPS = 4 };
static const int64_t STRIDES[4] = {HEADS * CAPACITY * SIZE, CAPACITY * SIZE, SIZE, 1};

static WootzArgument shaped(WootzArgument argument, const int64_t* shape, const int64_t* strides) {
    argument.rank = 4, argument.shape = shape, argument.strides = strides;
    return argument;
}

static int in(WootzExecution* e, uint64_t i, WootzArgument a) { return wootz_execution_bind_input(e, i, &a); }
static int out(WootzExecution* e, uint64_t i, WootzArgument a) { return wootz_execution_bind_output(e, i, &a); }

static void decode(WootzModel* model) {
    WootzOperand present = {.size = sizeof present};
    OK(wootz_model_output(model, 1, &present));
    CHECK(present.alias_count == 1 && present.aliases[0] == 0);

    /* With queries of zero, the result is the mean of the rows. */
    float cache[HEADS][CAPACITY][SIZE] = {0}, queries[HEADS][2][SIZE] = {0}, row[HEADS][SIZE], y[HEADS][2][SIZE];
    WootzArgument whole = wootz_at_pointer(cache, sizeof cache);
    WootzExecution* e;
    OK(wootz_execution_new(model, &e));
    OK(wootz_execution_allow_padding(e, 1));
    OK(in(e, 1, shaped(wootz_at_pointer(row, sizeof row), (int64_t[]){1, HEADS, 1, SIZE}, NULL)));
    OK(in(e, 2, wootz_at_pointer(queries, sizeof queries)));
    OK(out(e, 0, wootz_at_pointer(y, sizeof y)));
    for (int past = 0; past < STEPS; past++) {
        for (int i = 0; i < HEADS * SIZE; i++) row[i / SIZE][i % SIZE] = (float)(2 * past + 100 * i + 1);
        OK(in(e, 0, shaped(whole, (int64_t[]){1, HEADS, past, SIZE}, STRIDES)));
        OK(out(e, 1, shaped(whole, (int64_t[]){1, HEADS, past + 1, SIZE}, STRIDES)));
        OK(wootz_execution_run(e));
    }
    for (int i = 0; i < HEADS * SIZE; i++) {
        CHECK(y[i / SIZE][1][i % SIZE] == (float)(STEPS + 100 * i));
        for (int at = 0; at < CAPACITY; at++) CHECK(cache[i / SIZE][at][i % SIZE] == (at < STEPS) * (2 * at + 100 * i + 1));
    }
    CHECK(out(e, 0, wootz_at_pointer(cache, sizeof y)) == WOOTZ_OVERLAP);
    wootz_object_release(&wootz_error_take()->header);
    wootz_execution_free(e);
    wootz_model_free(model);
}

int main(int count, char** arguments) {
    WootzModel* model;
    CHECK(count == 2);
    OK(wootz_model_load(arguments[1], &model));
    decode(model);
    OK(wootz_model_load_in_worker(arguments[1], NULL, &model));
    decode(model);
    return 0;
}
