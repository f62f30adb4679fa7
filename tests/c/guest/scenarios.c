/* What hosts do to a model: `scenarios SCENARIO LIBRARY COUNT`. Nothing here depends on how long anything takes. */
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "guest.h"

static const char* path;
static int count;
static Model* model;
static Room main_room;

static void call_every_way(Caller* caller, Room* room, int rows, int may_keep_loaded) {
    for (int variant = 0; variant < 3; variant++) {
        assert(checked_call(caller, room, rows, variant, may_keep_loaded) == OK);
    }
    call_wrongly(caller);
}

/* ---- What a process holds ---- */

static long entries(const char* name) {
    long found = 0;
    DIR* folder = opendir(name);
    for (struct dirent* entry; (entry = readdir(folder));) found += entry->d_name[0] != '.';
    closedir(folder);
    return found;
}

/* A joined thread stays listed for a moment. One that has leaked keeps this waiting until the alarm. */
static void wait_to_be_alone(void) {
    while (entries("/proc/self/task") > 1) sched_yield();
}

typedef struct {
    long descriptors, free_key, mappings, mapped_bytes, heap_bytes;
} Holdings;

static Holdings holdings(void) {
    Holdings held = {.descriptors = entries("/proc/self/fd")};
    pthread_key_t key;
    assert(pthread_key_create(&key, NULL) == 0 && pthread_key_delete(key) == 0);
    held.free_key = key;
    char line[4096];
    FILE* maps = fopen("/proc/self/maps", "r");
    for (unsigned long start, end; fgets(line, sizeof line, maps);) {
        if (sscanf(line, "%lx-%lx", &start, &end) != 2 || strstr(line, "[heap]") || strstr(line, "[stack]")) continue;
        held.mappings++, held.mapped_bytes += end - start;
    }
    fclose(maps);
#ifdef __GLIBC__
    held.heap_bytes = mallinfo2().uordblks;
#endif
    return held;
}

/* The least leak, of 32 bytes in each round, is far more than the heap is allowed. */
static void assert_flat(Holdings before) {
    Holdings after = holdings();
    printf("descriptors %+ld, keys %+ld, mappings %+ld of %+ld bytes, heap %+ld bytes\n",
           after.descriptors - before.descriptors, after.free_key - before.free_key, after.mappings - before.mappings,
           after.mapped_bytes - before.mapped_bytes, after.heap_bytes - before.heap_bytes);
    fflush(stdout);
    assert(after.descriptors == before.descriptors && after.free_key == before.free_key);
    assert(after.mappings <= before.mappings && after.mapped_bytes <= before.mapped_bytes);
    assert(after.heap_bytes < before.heap_bytes + count);
}

/* ---- Scenarios ---- */

static void cycles(void) {
    Holdings before = {0};
    for (int round = -10; round < count; round++) {
        if (round == 0) before = holdings();
        Caller* caller = new_caller(model = load(path));
        call_every_way(caller, &main_room, 150, 0);
        assert(runner_id(model) != getpid() || entries("/proc/self/task") >= 3);
        free_caller(caller), unload(model), wait_to_be_alone();
        assert(waitpid(-1, NULL, WNOHANG) == -1);
    }
    assert_flat(before);
}

static void changing_shapes(void) {
    Caller* caller = new_caller(model = load(path));
    Holdings before = {0};
    unsigned random = 1;
    for (int round = -count / 10; round < count; round++) {
        if (round == 0) before = holdings();
        random = random * 1664525 + 1013904223;
        int rows = (random >> 8) % (round % 100 == 0 ? MOST_ROWS + 1 : 8);
        /* Few rounds are handed to another thread, which on a busy machine is slow. */
        assert(checked_call(caller, &main_room, rows, round % 100 == 0 ? random >> 20 : 3 * (random >> 20), 1) == OK);
        if (round == -count / 10) call_every_way(caller, &main_room, MOST_ROWS, 1);
    }
    assert_flat(before);
}

static pthread_barrier_t start;

static void* call_with_the_others(void* number) {
    Caller* caller = new_caller(model);
    Room* room = malloc(sizeof *room);
    pthread_barrier_wait(&start);
    for (int round = 0; round < 3; round++) call_every_way(caller, room, 1 + ((intptr_t)number * 5 + round) % 150, 1);
    free(room), free_caller(caller);
    return NULL;
}

/* Even the library's first call comes from all at once, and each thread has musl's stack. */
static void many_threads(void) {
    pthread_t threads[count];
    pthread_attr_t small;
    assert(pthread_attr_init(&small) == 0 && pthread_attr_setstacksize(&small, 128 << 10) == 0);
    model = load(path);
    pthread_barrier_init(&start, NULL, count);
    for (intptr_t at = 0; at < count; at++) {
        assert(pthread_create(&threads[at], &small, call_with_the_others, (void*)at) == 0);
    }
    for (int at = 0; at < count; at++) pthread_join(threads[at], NULL);
    unload(model);
}

static void more_threads_than_cores(void) {
    Caller* caller = new_caller(model = load(path));
    assert(checked_call(caller, &main_room, MOST_ROWS, 0, 0) == OK && entries("/proc/self/task") == count);
    free_caller(caller), unload(model), wait_to_be_alone();
}

static atomic_int calls_made, is_over;

static void* call_without_end(void* is_wrong) {
    Caller* caller = new_caller(model);
    Room* room = malloc(sizeof *room);
    for (; !is_over; calls_made++) {
        if (is_wrong) call_wrongly(caller);
        else assert(checked_call(caller, room, MOST_ROWS, calls_made % 3, 0) == OK);
    }
    free(room), free_caller(caller);
    return NULL;
}

/* Other threads are always inside a call, holding the workers, a workspace or some lock. */
static void forks(void) {
    Caller* caller = new_caller(model = load(path));
    call_every_way(caller, &main_room, 40, 0);
    pthread_t threads[3];
    for (intptr_t at = 0; at < 3; at++) {
        assert(pthread_create(&threads[at], NULL, call_without_end, (void*)(at / 2)) == 0);
    }
    for (int round = 0, status; round < count; round++) {
        for (int seen = calls_made; calls_made == seen;) sched_yield();
        pid_t child = fork();
        if (child == 0) {
            alarm(100);
            if (round % 4 != 0) call_every_way(caller, &main_room, 150, 0);
            assert(round % 4 == 0 || runner_id(model) != getpid() || entries("/proc/self/task") >= 3);
            free_caller(caller), unload(model);
            exit(0);
        }
        assert(waitpid(child, &status, 0) == child);
        if (status != 0) fprintf(stderr, "child %d ended with status %#x\n", round, status), abort();
    }
    is_over = 1;
    for (int at = 0; at < 3; at++) pthread_join(threads[at], NULL);
    call_every_way(caller, &main_room, 40, 0);
}

/* How often the other threads of a process have been switched out, or -1 unless all are asleep. */
static long switches_of_sleepers(int process) {
    char name[300], line[200];
    long switches = 0, is_awake = 0, more;
    sprintf(name, "/proc/%d/task", process);
    DIR* tasks = opendir(name);
    for (struct dirent* task; (task = readdir(tasks));) {
        if (task->d_name[0] == '.' || atoi(task->d_name) == getpid()) continue;
        sprintf(name, "/proc/%d/task/%s/status", process, task->d_name);
        FILE* status = fopen(name, "r");
        while (fgets(line, sizeof line, status)) {
            is_awake |= strncmp(line, "State:", 6) == 0 && line[7] != 'S';
            if (strstr(line, "ctxt_switches:") && sscanf(strchr(line, ':') + 1, "%ld", &more) == 1) switches += more;
        }
        fclose(status);
    }
    closedir(tasks);
    return is_awake ? -1 : switches;
}

/* Ends once no thread has run for `count` milliseconds. One that spins or polls keeps it going until the alarm. */
static void idle(void) {
    Caller* caller = new_caller(model = load(path));
    call_every_way(caller, &main_room, MOST_ROWS, 1);
    int processes[] = {getpid(), runner_id(model)};
    for (int at = 0; at < 1 + (processes[0] != processes[1]); at++) {
        for (long before = -1, now; (now = switches_of_sleepers(processes[at])) <= 0 || now != before; before = now) {
            usleep(now <= 0 ? 5000 : 1000 * count);
        }
    }
    call_every_way(caller, &main_room, MOST_ROWS, 1);
}

/* Calls the model for each line of input, and answers with a line. */
static void on_request(void) {
    Caller* caller = new_caller(model = load(path));
    for (char line[8]; fgets(line, sizeof line, stdin); fflush(stdout)) {
        call_every_way(caller, &main_room, count, 1);
        puts("right");
    }
}

int main(int argument_count, char** arguments) {
    assert(argument_count == 4);
    alarm(100);
    path = arguments[2], count = atoi(arguments[3]);
#define OFFER(scenario) if (strcmp(arguments[1], #scenario) == 0) return scenario(), 0
    OFFER(cycles);
    OFFER(changing_shapes);
    OFFER(many_threads);
    OFFER(more_threads_than_cores);
    OFFER(forks);
    OFFER(idle);
    OFFER(on_request);
    return 2;
}
