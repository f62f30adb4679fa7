/* Models, pools and executions through libwootz. Its arguments are the models `sum_and_product` and `look_up`, whose
 * file's time it changes, and a path for a scratch file. With the one argument "--worker", it is a worker. */
#define _POSIX_C_SOURCE 200809L
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "wootz.h"

#define CHECK(condition) ((condition) ? (void)0 : fail(__LINE__, #condition))
#define OK(call) CHECK((call) == WOOTZ_OK)
#define FAILS(call, status, words) CHECK((call) == WOOTZ_##status && raised(words))
#define IS_NULL(call) FAILS(call, VALUE_ERROR, "is null")

static const char *self, *arithmetic_path, *look_up_path, *scratch;
static const float LEFT[10] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9}, RIGHT[10] = {2, 2, 2, 2, 2, 3, 3, 3, 3, 3};
static const float SUM[10] = {2, 3, 4, 5, 6, 8, 9, 10, 11, 12}, PRODUCT[10] = {0, 2, 4, 6, 8, 15, 18, 21, 24, 27};
static const int64_t TWO_ROWS[2] = {2, 5};

static void fail(int line, const char* condition) {
    WootzError* error = wootz_error_take();
    fprintf(stderr, "line %d: %s is false; the error is \"%s\"\n", line, condition, error ? error->message.data : "");
    exit(1);
}

static int raised(const char* words) {
    WootzError* error = wootz_error_take();
    if (error == NULL) return 0;
    int matches = strstr(error->message.data, words) != NULL;
    if (!matches) fprintf(stderr, "%s: %s\n", error->kind.data, error->message.data);
    wootz_object_release(&error->header);
    return matches;
}

static WootzArgument shaped(WootzArgument argument, uint32_t rank, const int64_t* shape, const int64_t* strides) {
    argument.rank = rank, argument.shape = shape, argument.strides = strides;
    return argument;
}

static WootzArgument rows(WootzArgument argument) { return shaped(argument, 2, TWO_ROWS, NULL); }
static int in(WootzExecution* e, uint64_t i, WootzArgument a) { return wootz_execution_bind_input(e, i, &a); }
static int out(WootzExecution* e, uint64_t i, WootzArgument a) { return wootz_execution_bind_output(e, i, &a); }
static int workspace(WootzExecution* e, WootzArgument a) { return wootz_execution_set_workspace(e, &a); }

static WootzExecution* summing_into(const WootzModel* model, float* sum) {
    WootzExecution* e;
    OK(wootz_execution_new(model, &e));
    OK(in(e, 0, rows(wootz_at_pointer(LEFT, 40))));
    OK(in(e, 1, rows(wootz_at_pointer(RIGHT, 40))));
    OK(out(e, 0, wootz_at_pointer(sum, 40)));
    OK(out(e, 1, wootz_no_value()));
    return e;
}

static void check_sum(WootzExecution* e, float* sum) {
    memset(sum, 0, 40);
    OK(wootz_execution_run(e));
    CHECK(!memcmp(sum, SUM, 40));
}

static void test_signature(const WootzModel* model) {
    WootzModelInfo info = {.size = sizeof info};
    OK(wootz_model_info(model, &info));
    CHECK(info.input_count == 2 && info.output_count == 2 && !strcmp(info.target, "x86-64-v1") && !info.strict_math);

    WootzOperand it = {.size = sizeof it};
    OK(wootz_model_input(model, 1, &it));
    CHECK(!strcmp(it.name.data, "right") && it.name.size == 5 && it.flags == 0 && it.alias_count == 0);
    CHECK(it.dtype.code == WOOTZ_FLOAT && it.dtype.bits == 32 && it.rank == 2 && it.shape[0] == -1 && it.shape[1] == 5);
    CHECK(!strcmp(it.dimension_names[0], "batch") && it.dimension_names[1] == NULL);
    OK(wootz_model_output(model, 1, &it));
    CHECK(!strcmp(it.name.data, "product"));
    FAILS(wootz_model_input(model, 2, &it), UNKNOWN_ARGUMENT, "no input 2");
    FAILS(wootz_model_output(model, UINT64_MAX, &it), UNKNOWN_ARGUMENT, "no output");
    CHECK(it.name.data == NULL && it.size == sizeof it);

    struct { WootzModelInfo known; uint64_t later; } newer = {{.size = sizeof newer}, 7};
    OK(wootz_model_info(model, &newer.known));
    CHECK(newer.known.input_count == 2 && newer.later == 0);
    info.size--;
    FAILS(wootz_model_info(model, &info), VALUE_ERROR, "has size 39, but should have 40");
}

static void test_pools(const WootzModel* model) {
    WootzMemory *whole, *part, *failed;
    WootzMemoryInfo info = {.size = sizeof info};
    float got[10];
    int fd = open(scratch, O_RDWR | O_CREAT | O_TRUNC, 0600);
    CHECK(write(fd, LEFT, 40) == 40 && write(fd, RIGHT, 40) == 40 && ftruncate(fd, 120) == 0);
    OK(wootz_memory_open(scratch, WOOTZ_ACCESS_READ_ONLY, &whole));
    OK(wootz_memory_from_fd(fd, 80, 0, WOOTZ_ACCESS_WRITABLE, &part));
    OK(wootz_memory_info(part, &info));
    CHECK(info.length == 40 && info.file_offset == 80 && info.access == WOOTZ_ACCESS_WRITABLE && info.fd != fd);
    CHECK(pread(info.fd, got, 40, 0) == 40 && !memcmp(got, LEFT, 40));
    OK(wootz_memory_info(whole, &info));
    CHECK(info.length == 120 && info.access == WOOTZ_ACCESS_READ_ONLY && !memcmp(info.data, LEFT, 40));

    FAILS(wootz_memory_from_fd(fd, 80, 41, 0, &failed), OUTSIDE_POOL, "41 bytes at offset 80");
    CHECK(failed == NULL);
    FAILS(wootz_memory_from_fd(-1, 0, 0, 0, &failed), POOL_ERROR, "descriptor -1");
    FAILS(wootz_memory_from_fd(fd, 0, 0, 2, &failed), VALUE_ERROR, "the access is 2");
    FAILS(wootz_memory_open("", 0, &failed), POOL_ERROR, "No such file");
    FAILS(wootz_memory_anonymous(UINT64_MAX, &failed), POOL_ERROR, "cannot map");
    FAILS(wootz_memory_write(whole, 0, got, 4), READ_ONLY, "read-only");
    FAILS(wootz_memory_read(whole, 117, got, 4), OUTSIDE_POOL, "4 bytes at offset 117");
    FAILS(wootz_memory_read(whole, 0, got, UINT64_MAX), OUTSIDE_POOL, "120 bytes");
    FAILS(wootz_memory_write(part, 0, NULL, 4), NULL_MISMATCH, "the length is 4");
    OK(wootz_memory_read(whole, 120, NULL, 0));
    OK(wootz_memory_write(part, 4, SUM, 8));
    OK(wootz_memory_read(whole, 84, got, 8));
    CHECK(!memcmp(got, SUM, 8));

    WootzExecution* e = summing_into(model, got);
    WootzArgument left = rows(wootz_in_pool(whole, 0, 40)), product = wootz_in_pool(part, 0, 0);
    OK(wootz_execution_bind_input_named(e, "left", &left));
    OK(wootz_execution_bind_output_named(e, "product", &product));
    FAILS(out(e, 0, wootz_in_pool(whole, 40, 40)), READ_ONLY, "output \"sum\"");
    FAILS(in(e, 1, rows(wootz_in_pool(whole, UINT64_MAX, 40))), OUTSIDE_POOL, "input \"right\"");
    wootz_memory_free(whole), wootz_memory_free(part); /* The bindings keep them mapped. */
    check_sum(e, got);
    CHECK(pread(fd, got, 40, 80) == 40 && !memcmp(got, PRODUCT, 40));
    CHECK(ftruncate(fd, 100) == 0);
    FAILS(wootz_execution_run(e), POOL_ERROR, "truncated to 100 bytes");
    wootz_execution_free(e);
    CHECK(close(fd) == 0);
}

static void test_refusals(const WootzModel* model) {
    float sum[10], room[16];
    WootzExecution* e = summing_into(model, sum);
    WootzArgument none = wootz_no_value(), odd = none;
    FAILS(in(e, 2, none), UNKNOWN_ARGUMENT, "no input 2");
    FAILS(wootz_execution_bind_output_named(e, "left", &none), UNKNOWN_ARGUMENT, "no output \"left\"");
    FAILS(wootz_execution_bind_input_named(e, "\xff", &none), UNKNOWN_ARGUMENT, "UTF-8");
    FAILS(in(e, 0, rows(wootz_at_pointer(NULL, 40))), NULL_MISMATCH, "input \"left\"");
    FAILS(in(e, 0, rows(wootz_at_pointer(room, 0))), NULL_MISMATCH, "input \"left\"");
    FAILS(in(e, 0, rows(wootz_at_pointer(room, 44))), WRONG_LENGTH, "takes 40 bytes, but the length is 44");
    FAILS(in(e, 0, rows(wootz_at_pointer((char*)room + 1, 40))), MISALIGNED, "multiple of 4");
    FAILS(out(e, 1, wootz_at_pointer(sum + 9, 4)), OVERLAP, "output \"sum\"");
    FAILS(in(e, 0, none), VALUE_REQUIRED, "input \"left\"");
    FAILS(in(e, 0, wootz_at_pointer(room, 40)), WRONG_SHAPE, "dynamic");
    FAILS(in(e, 0, shaped(wootz_at_pointer(room, 20), 2, (int64_t[]){1, 5}, NULL)), WRONG_SHAPE, "batch 1");
    FAILS(in(e, 0, shaped(wootz_at_pointer(room, 20), 2, (int64_t[]){-1, 5}, NULL)), WRONG_SHAPE, "negative");
    FAILS(out(e, 1, shaped(wootz_at_pointer(room, 40), 2, NULL, NULL)), WRONG_SHAPE, "the shape is null");
    odd.pointer = room;
    FAILS(out(e, 0, odd), VALUE_ERROR, "output 0: it sets a field");
    odd.place = 3;
    FAILS(out(e, 0, odd), VALUE_ERROR, "no place 3");
    odd.size = 0;
    FAILS(out(e, 0, odd), VALUE_ERROR, "has size 0, but should have 64");
    struct { WootzArgument known; uint64_t later; } newer = {none, 0};
    newer.known.size = sizeof newer;
    OK(wootz_execution_bind_output(e, 1, &newer.known));
    newer.later = 1;
    FAILS(wootz_execution_bind_output(e, 0, &newer.known), VALUE_ERROR, "this libwootz lacks");
    check_sum(e, sum);

    OK(wootz_execution_clear(e));
    FAILS(wootz_execution_run(e), UNBOUND, "input \"left\"");
    OK(wootz_execution_start(e));
    FAILS(wootz_execution_wait(e), UNBOUND, "input \"left\"");
    wootz_execution_free(e);
}

static void test_shapes_and_strides(const WootzModel* model) {
    float sum[11] = {[9] = -1, [10] = -1};
    int64_t shape[2];
    uint64_t rank;
    WootzExecution* e = summing_into(model, sum);
    OK(wootz_execution_output_shape_named(e, "product", shape, 2, &rank));
    CHECK(rank == 2 && shape[0] == 2 && shape[1] == 5);
    FAILS(wootz_execution_output_shape(e, 0, shape, 1, &rank), VALUE_ERROR, "room for 1");
    FAILS(wootz_execution_output_shape(e, 2, shape, 2, &rank), UNKNOWN_ARGUMENT, "no output 2");
    IS_NULL(wootz_execution_output_shape(e, 0, NULL, 2, &rank));

    OK(out(e, 0, wootz_at_pointer(sum, 36)));
    FAILS(wootz_execution_run(e), INSUFFICIENT_OUTPUT, "sum");
    OK(wootz_execution_output_shape(e, 0, shape, 2, &rank));
    CHECK(rank == 2 && shape[0] == 2 && sum[9] == -1);

    OK(wootz_execution_allow_padding(e, 1));
    OK(out(e, 0, rows(wootz_at_pointer(sum, 44))));
    OK(in(e, 0, shaped(wootz_at_pointer(LEFT, 40), 2, TWO_ROWS, (int64_t[]){-5, -1})));
    OK(wootz_execution_run(e));
    for (int i = 0; i < 10; i++) CHECK(sum[i] == LEFT[9 - i] + RIGHT[i]);
    CHECK(sum[10] == -1);

    WootzArgument empty = shaped(wootz_at_pointer(NULL, 0), 2, (int64_t[]){0, 5}, NULL);
    OK(in(e, 0, empty) || in(e, 1, empty) || out(e, 0, empty));
    OK(wootz_execution_run(e));
    OK(wootz_execution_output_shape(e, 0, shape, 2, &rank));
    CHECK(shape[0] == 0 && shape[1] == 5);
    wootz_execution_free(e);
}

static void test_starting_and_stopping(const WootzModel* model) {
    float sum[10] = {0};
    int is_done = 0;
    WootzExecution* e = summing_into(model, sum);
    FAILS(wootz_execution_wait(e), VALUE_ERROR, "no started run");
    FAILS(wootz_execution_is_done(e, &is_done), VALUE_ERROR, "no started run");
    OK(wootz_execution_start(e));
    FAILS(wootz_execution_start(e), VALUE_ERROR, "not been waited for");
    FAILS(wootz_execution_clear(e), VALUE_ERROR, "not been waited for");
    FAILS(out(e, 0, wootz_no_value()), VALUE_ERROR, "not been waited for");
    for (int tries = 0; !is_done && tries < 30000; tries++) {
        nanosleep(&(struct timespec){0, 1000000}, NULL);
        OK(wootz_execution_is_done(e, &is_done));
    }
    CHECK(is_done);
    OK(wootz_execution_wait(e));
    CHECK(!memcmp(sum, SUM, 40));

    OK(wootz_execution_cancel(e));
    FAILS(wootz_execution_run(e), CANCELLED, "cancelled");
    OK(wootz_execution_set_deadline(e, 0));
    FAILS(wootz_execution_run(e), DEADLINE_EXCEEDED, "deadline");
    OK(wootz_execution_set_deadline(e, WOOTZ_NO_DEADLINE - 1));
    check_sum(e, sum);
    OK(wootz_execution_set_deadline(e, 0) || wootz_execution_set_deadline(e, WOOTZ_NO_DEADLINE));
    check_sum(e, sum);
    OK(wootz_execution_start(e));
    wootz_execution_free(e);
}

typedef struct { WootzExecution* execution; int regions, cancels; } Lender;
typedef struct { WootzTask task; void* data; } Share;

static void* do_first(void* share) {
    ((Share*)share)->task(((Share*)share)->data, 0);
    return NULL;
}

static void lend(void* user, WootzTask task, void* data, uint64_t count) {
    Lender* lender = user;
    pthread_t thread;
    Share share = {task, data};
    lender->regions++;
    CHECK(count <= 3);
    FAILS(wootz_execution_clear(lender->execution), VALUE_ERROR, "another call");
    if (lender->cancels) OK(wootz_execution_cancel(lender->execution));
    CHECK(pthread_create(&thread, NULL, do_first, &share) == 0);
    for (uint64_t index = 1; index < count; index++) task(data, index);
    CHECK(pthread_join(thread, NULL) == 0);
}

static void test_lending(const WootzModel* model) {
    enum { ROWS = 60000, BYTES = ROWS * 20 };
    float *x = malloc(BYTES), *y = malloc(BYTES);
    for (int i = 0; i < ROWS * 5; i++) x[i] = i;
    WootzExecution* e;
    WootzMemory* pool;
    uint64_t bytes;
    OK(wootz_execution_new(model, &e));
    /* The reversed input has to be copied through the workspace. */
    OK(in(e, 0, shaped(wootz_at_pointer(x, BYTES), 2, (int64_t[]){ROWS, 5}, (int64_t[]){-5, -1})));
    OK(in(e, 1, shaped(wootz_at_pointer(x, BYTES), 2, (int64_t[]){ROWS, 5}, NULL)));
    OK(out(e, 0, wootz_at_pointer(y, BYTES)) || out(e, 1, wootz_no_value()));
    Lender lender = {e, 0, 0};
    OK(wootz_execution_set_threads(e, 3) || wootz_execution_set_parallel_for(e, lend, &lender));
    OK(wootz_execution_workspace_size(e, &bytes));
    CHECK(bytes >= BYTES);
    OK(wootz_memory_anonymous(bytes, &pool));
    FAILS(workspace(e, wootz_in_pool(pool, 4, 64)), MISALIGNED, "multiple of 64");
    OK(workspace(e, wootz_in_pool(pool, 0, 64)));
    FAILS(wootz_execution_run(e), INSUFFICIENT_WORKSPACE, "workspace");
    OK(workspace(e, wootz_in_pool(pool, 0, 0)));
    OK(wootz_execution_run(e));
    CHECK(lender.regions > 0);
    for (int i = 0; i < ROWS * 5; i++) CHECK(y[i] == ROWS * 5 - 1);
    lender.cancels = 1;
    OK(workspace(e, wootz_no_value()));
    FAILS(wootz_execution_run(e), CANCELLED, "cancelled");
    wootz_execution_free(e), wootz_memory_free(pool), free(x), free(y);
}

/* Takes the model, and returns an execution that outlives it. */
static WootzExecution* test_defaults(WootzModel* model) {
    static int64_t id;
    static float found;
    WootzOperand it = {.size = sizeof it};
    WootzExecution* e;
    OK(wootz_model_input(model, 1, &it));
    CHECK(!strcmp(it.name.data, "table") && it.flags == WOOTZ_HAS_DEFAULT);
    OK(wootz_execution_new(model, &e));
    wootz_model_free(model);
    OK(in(e, 0, wootz_at_pointer(&id, 8)) || in(e, 1, wootz_no_value()) || out(e, 0, wootz_at_pointer(&found, 4)));
    id = 4;
    FAILS(wootz_execution_run(e), INDEX_ERROR, "4");
    id = 2;
    OK(wootz_execution_run(e));
    CHECK(found == 30);
    OK(in(e, 1, wootz_at_pointer(SUM, 16)) || wootz_execution_run(e));
    CHECK(found == SUM[2]);
    return e;
}

static pid_t only_worker(const WootzModel* model) {
    uint32_t id;
    uint64_t count;
    OK(wootz_model_worker_ids(model, &id, 1, &count));
    CHECK(count == 1 && id > 1);
    return (pid_t)id;
}

static void stop(pid_t worker) {
    siginfo_t info;
    CHECK(kill(worker, SIGSTOP) == 0 && waitid(P_PID, worker, &info, WSTOPPED) == 0);
}

static void test_workers(const WootzModel* model) {
    float sum[10];
    int is_done;
    uint64_t number;
    WootzExecution* e = summing_into(model, sum);
    FAILS(wootz_execution_workspace_size(e, &number), VALUE_ERROR, "worker");
    FAILS(workspace(e, wootz_no_value()), VALUE_ERROR, "worker");
    FAILS(wootz_execution_set_parallel_for(e, lend, NULL), VALUE_ERROR, "worker");
    check_sum(e, sum);
    OK(wootz_model_worker_ids(model, NULL, 0, &number));
    CHECK(number == 1);
    IS_NULL(wootz_model_worker_ids(model, NULL, 1, &number));

    stop(only_worker(model));
    OK(wootz_execution_start(e) || wootz_execution_is_done(e, &is_done));
    CHECK(!is_done);
    OK(wootz_execution_cancel(e));
    FAILS(wootz_execution_wait(e), CANCELLED, "cancelled");
    /* The worker has been killed, unless the run was cancelled before it was sent. */
    OK(wootz_model_worker_ids(model, NULL, 0, &number));
    if (number == 1) CHECK(kill(only_worker(model), SIGCONT) == 0);
    check_sum(e, sum);

    stop(only_worker(model));
    OK(wootz_execution_set_deadline(e, 50000000));
    FAILS(wootz_execution_run(e), DEADLINE_EXCEEDED, "deadline");
    wootz_execution_free(e);
}

static void test_null_pointers(const WootzModel* model) {
    WootzModel* no_model;
    WootzMemory* no_pool;
    WootzExecution* e;
    WootzArgument none = wootz_no_value();
    WootzOperand operand = {.size = sizeof operand};
    int64_t shape[2];
    uint64_t number;
    int is_done;
    IS_NULL(wootz_model_load(NULL, &no_model));
    IS_NULL(wootz_model_load(arithmetic_path, NULL));
    IS_NULL(wootz_model_load_in_worker(NULL, NULL, &no_model));
    IS_NULL(wootz_model_worker_ids(NULL, NULL, 0, &number));
    IS_NULL(wootz_model_info(NULL, &(WootzModelInfo){.size = sizeof(WootzModelInfo)}));
    IS_NULL(wootz_model_info(model, NULL));
    IS_NULL(wootz_model_input(NULL, 0, &operand));
    IS_NULL(wootz_model_output(NULL, 0, &operand));
    IS_NULL(wootz_memory_anonymous(1, NULL));
    IS_NULL(wootz_memory_open(NULL, 0, &no_pool));
    IS_NULL(wootz_memory_info(NULL, &(WootzMemoryInfo){.size = sizeof(WootzMemoryInfo)}));
    IS_NULL(wootz_memory_read(NULL, 0, shape, 1));
    IS_NULL(wootz_memory_write(NULL, 0, LEFT, 1));
    IS_NULL(wootz_execution_new(NULL, &e));
    IS_NULL(in(NULL, 0, none));
    IS_NULL(out(NULL, 0, none));
    IS_NULL(workspace(NULL, none));
    IS_NULL(wootz_execution_bind_input_named(NULL, "left", &none));
    IS_NULL(wootz_execution_bind_output_named(NULL, "sum", &none));
    IS_NULL(wootz_execution_allow_padding(NULL, 1));
    IS_NULL(wootz_execution_clear(NULL));
    IS_NULL(wootz_execution_output_shape(NULL, 0, shape, 2, &number));
    IS_NULL(wootz_execution_output_shape_named(NULL, "sum", shape, 2, &number));
    IS_NULL(wootz_execution_run(NULL));
    IS_NULL(wootz_execution_start(NULL));
    IS_NULL(wootz_execution_is_done(NULL, &is_done));
    IS_NULL(wootz_execution_wait(NULL));
    IS_NULL(wootz_execution_cancel(NULL));
    IS_NULL(wootz_execution_set_deadline(NULL, 0));
    IS_NULL(wootz_execution_set_threads(NULL, 1));
    IS_NULL(wootz_execution_workspace_size(NULL, &number));
    IS_NULL(wootz_execution_set_parallel_for(NULL, lend, NULL));
    OK(wootz_execution_new(model, &e));
    IS_NULL(wootz_execution_bind_input(e, 0, NULL));
    IS_NULL(wootz_execution_bind_input_named(e, NULL, &none));
    IS_NULL(in(e, 0, wootz_in_pool(NULL, 0, 0)));
    IS_NULL(wootz_execution_set_parallel_for(e, NULL, NULL));
    wootz_execution_free(e), wootz_execution_free(NULL), wootz_model_free(NULL), wootz_memory_free(NULL);
}

int main(int count, char** arguments) {
    if (count == 2 && !strcmp(arguments[1], "--worker")) wootz_worker_main();
    CHECK(count == 4);
    self = arguments[0], arithmetic_path = arguments[1], look_up_path = arguments[2], scratch = arguments[3];
    WootzDriverOptions options = {sizeof options, self, (const char*[]){"--worker"}, 1, 2, 20000000, 60000000000};
    WootzModel *models[2], *model;
    uint64_t workers;
    OK(wootz_model_load(arithmetic_path, &models[0]));
    OK(wootz_model_load_in_worker(arithmetic_path, NULL, &models[1]));
    OK(wootz_model_worker_ids(models[0], NULL, 0, &workers));
    CHECK(workers == 0);
    for (int i = 0; i < 2; i++) {
        test_signature(models[i]);
        test_pools(models[i]);
        test_refusals(models[i]);
        test_shapes_and_strides(models[i]);
        test_starting_and_stopping(models[i]);
    }
    test_lending(models[0]);
    test_null_pointers(models[0]);
    wootz_model_free(models[0]), wootz_model_free(models[1]);

    OK(wootz_model_load_in_worker(arithmetic_path, &options, &model));
    test_workers(model);
    wootz_model_free(model);
    OK(wootz_model_load(look_up_path, &model));
    wootz_execution_free(test_defaults(model));

    /* The run fails whether or not it has noticed the death, since a changed file gets no new worker. */
    OK(wootz_model_load_in_worker(look_up_path, &options, &model));
    pid_t worker = only_worker(model);
    WootzExecution* e = test_defaults(model);
    stop(worker);
    CHECK(utimensat(AT_FDCWD, look_up_path, (struct timespec[]){{1, 0}, {1, 0}}, 0) == 0 && kill(worker, SIGKILL) == 0);
    FAILS(wootz_execution_run(e), WORKER_ERROR, "");
    wootz_execution_free(e);

    FAILS(wootz_model_load(scratch, &model), VALUE_ERROR, "not a library compiled by wootz");
    CHECK(model == NULL);
    options.program = "sleep", options.arguments = (const char*[]){"100"}, options.start_timeout_ns = 1000000;
    FAILS(wootz_model_load_in_worker(arithmetic_path, &options, &model), VALUE_ERROR, "sleep");
    options.arguments = NULL;
    IS_NULL(wootz_model_load_in_worker(arithmetic_path, &options, &model));
    CHECK(wootz_error_take() == NULL);
    return 0;
}
