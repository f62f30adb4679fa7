/* A host's view of the model `mirror` of tests/python/test_guest.py. bare.c and runtime.c each implement it.
 *
 * The model maps x: f32[rows, WIDTH] to y, which is x with each row reversed, and to the sum of y's nonzero elements.
 * So it shares a product among threads, and has a size that depends on data. */
#ifndef GUEST_H
#define GUEST_H

#include <assert.h>
#include <stdint.h>

enum { WIDTH = 64, MOST_ROWS = 512, OK = 0, OUT_OF_MEMORY = 1 };

typedef struct Model Model;
/* What one thread calls a model through. */
typedef struct Caller Caller;

/* Null means that memory, or a thread or process, was refused. */
Model* load(const char* path);
void unload(Model* model);
Caller* new_caller(Model* model);
void free_caller(Caller* caller);

/* Returns OK or OUT_OF_MEMORY. x is column-major, so that the library has to copy it. `variant` chooses among the ways
 * to call, and `may_keep_loaded` allows those after which the library cannot be unloaded. */
int call(Caller* caller, int variant, int may_keep_loaded, int64_t rows, float* x, float* y, float* total);
/* Makes a call with a wrong shape, and checks its refusal. */
void call_wrongly(Caller* caller);
/* The process that runs the model. */
int runner_id(Model* model);

typedef struct {
    float x[MOST_ROWS * WIDTH], y[MOST_ROWS * WIDTH];
} Room;

/* Calls the model on data that depends on `seed`, and checks the results if it gives any. */
static inline int checked_call(Caller* caller, Room* room, int64_t rows, int seed, int may_keep_loaded) {
    float total = -1, expected = 0;
    for (int64_t at = 0; at < rows * WIDTH; at++) expected += room->x[at] = (float)((at + seed) % 7);
    int status = call(caller, seed, may_keep_loaded, rows, room->x, room->y, &total);
    if (status != OK) return status;
    for (int64_t row = 0; row < rows; row++) {
        for (int column = 0; column < WIDTH; column++) {
            assert(room->y[row * WIDTH + column] == room->x[(WIDTH - 1 - column) * rows + row]);
        }
    }
    assert(total == expected);
    return OK;
}

#endif
