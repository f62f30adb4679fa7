/* A C host for probe.ll: `host SCENARIO LIBRARY`. It covers what needs a process of its own. */
#define _GNU_SOURCE
#include "wootz_model.h"

#include <assert.h>
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xmmintrin.h>

static const char* path;
static void* library;
static __typeof__(__tvm_ffi_main)* packed;
static __typeof__(wootz_last_error)* last_error;

/* The library binds to these stand-ins, which count, refuse or record. */
static int allocations, threads_allowed = 1000;
static char raised[2000];

#define NEXT(name) ((__typeof__(name)*)dlsym(RTLD_NEXT, #name))

void* mmap(void* at, size_t bytes, int protection, int flags, int file, off_t offset) {
    allocations++;
    return NEXT(mmap)(at, bytes, protection, flags, file, offset);
}

int posix_memalign(void** memory, size_t alignment, size_t bytes) {
    allocations++;
    return NEXT(posix_memalign)(memory, alignment, bytes);
}

int pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*start)(void*), void* data) {
    return threads_allowed-- > 0 ? NEXT(pthread_create)(thread, attributes, start, data) : EAGAIN;
}

void TVMFFIErrorSetRaisedFromCStr(const char* kind, const char* message) {
    snprintf(raised, sizeof raised, "%s: %s", kind, message);
}

static void load(void) {
    library = dlopen(path, RTLD_NOW);
    assert(library);
    packed = dlsym(library, "__tvm_ffi_main");
    last_error = dlsym(library, "wootz_last_error");
}

typedef struct {
    int64_t items_done, threads_seen, threads_awaited;
} Tally;

/* Holds each thread until enough have come, which proves that they exist. */
static void kernel(Tally* tally, int64_t begin, int64_t end, Tally** scratch) {
    assert((_mm_getcsr() & ~0x3f) == 0x9fc0);
    if (*scratch != tally) __atomic_add_fetch(&tally->threads_seen, 1, __ATOMIC_SEQ_CST);
    *scratch = tally;
    while (__atomic_load_n(&tally->threads_seen, __ATOMIC_SEQ_CST) < tally->threads_awaited) sched_yield();
    __atomic_add_fetch(&tally->items_done, end - begin, __ATOMIC_SEQ_CST);
}

/* Runs with a strided input, and returns the library's thread count, or -1. */
static int64_t run(int64_t threads_awaited, WootzValue* result) {
    /* Each run has a tally at a new address, by which a thread tells its first range. */
    static Tally tallies[4000], *next = tallies;
    Tally* tally = next++;
    tally->threads_awaited = threads_awaited;
    int64_t plan[6][2] = {{(int64_t)kernel}, {(int64_t)tally}, {1000}, {1000000}, {3 << 20}, {8}};
    int64_t report[4], six = 6, four = 4, two = 2;
    WootzTensor input = {plan, {WOOTZ_CPU, 0}, 1, {WOOTZ_INT, 64, 1}, &six, &two, 0};
    WootzTensor output = {report, {WOOTZ_CPU, 0}, 1, {WOOTZ_INT, 64, 1}, &four, NULL, 0};
    WootzValue arguments[] = {{WOOTZ_TENSOR_POINTER, 0, &input}, {WOOTZ_TENSOR_POINTER, 0, &output}};
    if (packed(NULL, arguments, result ? 1 : 2, result) != 0) return -1;
    assert(tally->items_done == 1000);
    return result ? *(int64_t*)((WootzTensorObject*)result->pointer)->tensor.data : report[0];
}

static int count_threads(void) {
    int count = 0;
    DIR* tasks = opendir("/proc/self/task");
    for (struct dirent* entry; (entry = readdir(tasks));) count += entry->d_name[0] != '.';
    closedir(tasks);
    return count;
}

static long mapped_pages(void) {
    long pages = 0;
    FILE* file = fopen("/proc/self/statm", "r");
    assert(fscanf(file, "%ld", &pages) == 1);
    fclose(file);
    return pages;
}

static void forks(int depth) {
    assert(run(3, NULL) == 3);
    for (int use_pool = 0; depth > 0 && use_pool < 2; use_pool++) {
        int status;
        if (fork() == 0) {
            alarm(120);
            if (use_pool) forks(depth - 1);
            exit(0); /* This runs the library's finaliser. */
        }
        assert(wait(&status) > 0 && status == 0);
        assert(run(3, NULL) == 3);
    }
}

static void unloads(void) {
    long pages = 0;
    /* More rounds than a process has pthread keys. */
    for (int round = 0; round < 1100; round++) {
        if (round == 10) pages = mapped_pages();
        if (round < 100) assert(run(3, NULL) == 3);
        assert(packed(NULL, NULL, 0, NULL) == -1 && strstr(last_error(), "got 0 arguments"));
        assert(dlclose(library) == 0 && !dlopen(path, RTLD_NOW | RTLD_NOLOAD));
        while (count_threads() > 1) sched_yield(); /* A joined thread stays listed for a moment. */
        load();
    }
    assert(mapped_pages() < pages + 500);
}

static void* run_many_times(void* unused) {
    for (int round = 0; round < 3000; round++) assert(run(1, NULL) == 3);
    pause(); /* On a busy machine, the main thread may not have counted this one yet. */
    return unused;
}

int main(int count, char** arguments) {
    assert(count == 3);
    alarm(120);
    const char* scenario = arguments[1];
    path = arguments[2];
    load();
    assert(count_threads() == 1);
    if (!strcmp(scenario, "fork")) {
        forks(2);
    } else if (!strcmp(scenario, "unload")) {
        unloads();
    } else if (!strcmp(scenario, "exit-while-running")) {
        pthread_t thread;
        assert(pthread_create(&thread, NULL, run_many_times, NULL) == 0);
        while (count_threads() < 4) sched_yield();
    } else if (!strcmp(scenario, "few-threads")) {
        threads_allowed = 1;
        assert(run(2, NULL) == 3 && run(2, NULL) == 3 && count_threads() == 2);
    } else if (!strcmp(scenario, "no-threads")) {
        threads_allowed = 0;
        assert(run(1, NULL) == 3 && count_threads() == 1);
        for (threads_allowed = 2; count_threads() < 3; usleep(50000)) assert(run(1, NULL) == 3);
    } else if (!strcmp(scenario, "repeat")) {
        assert(run(3, NULL) == 3 && allocations > 0);
        allocations = 0;
        assert(run(3, NULL) == 3 && allocations == 0);
    } else if (!strcmp(scenario, "float-mode")) {
        _MM_SET_ROUNDING_MODE(_MM_ROUND_UP);
        unsigned mode = _mm_getcsr();
        assert(run(3, NULL) == 3 && _mm_getcsr() == mode);
    } else if (!strcmp(scenario, "late-release")) {
        WootzValue result = {WOOTZ_NONE, 0, NULL};
        assert(run(3, &result) == 3 && dlclose(library) == 0);
        wootz_release(&result);
    } else {
        assert(!strcmp(scenario, "print-threads-on-one-core"));
        cpu_set_t cores;
        CPU_ZERO(&cores);
        CPU_SET(sched_getcpu(), &cores);
        assert(sched_setaffinity(0, sizeof cores, &cores) == 0);
        int64_t threads = run(1, NULL);
        if (threads < 0) printf("%s", raised);
        else printf("%d", (int)threads);
    }
    return 0;
}
