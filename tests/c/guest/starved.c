/* Refuses each request for memory, a thread or a key in turn: `starved LIBRARY`, with glibc.
 *
 * A new process loads the model and calls it while one request is refused, or that one and all after it. Whatever it
 * got, the same calls have to succeed once the shortage is over. */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "guest.h"

enum { SURVIVED = 0, REPORTED = 10, NEVER_REFUSED = 11 };

static atomic_long requests, first_refused = -1;
static int is_lasting;
static _Thread_local int is_exempt;
static __typeof__(pthread_create)* real_pthread_create;
static __typeof__(pthread_key_create)* real_pthread_key_create;
static int (*real_thread_atexit)(void (*)(void*), void*, void*);

static int refuses(void) {
    if (first_refused < 0 || is_exempt) return 0;
    long number = requests++;
    int is_refused = is_lasting ? number >= first_refused : number == first_refused;
    if (is_refused) errno = ENOMEM;
    return is_refused;
}

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void*, size_t);
void* __libc_memalign(size_t, size_t);

void* malloc(size_t bytes) { return refuses() ? NULL : __libc_malloc(bytes); }
void* calloc(size_t items, size_t bytes) { return refuses() ? NULL : __libc_calloc(items, bytes); }
void* realloc(void* old, size_t bytes) { return refuses() ? NULL : __libc_realloc(old, bytes); }

int posix_memalign(void** memory, size_t alignment, size_t bytes) {
    return refuses() || !(*memory = __libc_memalign(alignment, bytes)) ? ENOMEM : 0;
}

void* mmap(void* at, size_t bytes, int protection, int flags, int file, off_t offset) {
    return refuses() ? MAP_FAILED : (void*)syscall(SYS_mmap, at, bytes, protection, flags, file, offset);
}
void* mmap64(void*, size_t, int, int, int, off_t) __attribute__((alias("mmap"), nothrow, leaf));

int pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*start)(void*), void* data) {
    return refuses() ? EAGAIN : real_pthread_create(thread, attributes, start, data);
}

int pthread_key_create(pthread_key_t* key, void (*destructor)(void*)) {
    return refuses() ? EAGAIN : real_pthread_key_create(key, destructor);
}

/* glibc itself ends the process if this finds no memory. It is spared on the threads that libwootz starts. */
int __cxa_thread_atexit_impl(void (*destructor)(void*), void* object, void* library) {
    is_exempt = gettid() != getpid();
    int status = real_thread_atexit(destructor, object, library);
    is_exempt = 0;
    return status;
}

static Room room;

/* Returns how many steps failed. */
static int load_and_call(const char* path, Model** model) {
    if (!*model && !(*model = load(path))) return 1;
    Caller* caller = new_caller(*model);
    int failures = 0;
    for (int variant = 0; variant < 3; variant++) {
        failures += checked_call(caller, &room, 50 << variant, variant, 1) != OK;
    }
    call_wrongly(caller);
    free_caller(caller);
    return failures;
}

static int starve(const char* path, long number) {
    Model* model = NULL;
    alarm(100);
    assert(!load("/")); /* A thread's first call of all is where glibc sets up its storage. */
    first_refused = number;
    int failures = load_and_call(path, &model);
    first_refused = -1;
    assert(load_and_call(path, &model) == 0);
    unload(model);
    return requests <= number ? NEVER_REFUSED : failures ? REPORTED : SURVIVED;
}

int main(int count, char** arguments) {
    assert(count == 2);
    real_pthread_create = dlsym(RTLD_NEXT, "pthread_create");
    real_pthread_key_create = dlsym(RTLD_NEXT, "pthread_key_create");
    real_thread_atexit = dlsym(RTLD_NEXT, "__cxa_thread_atexit_impl");
    int outcomes[NEVER_REFUSED + 1] = {0};
    for (is_lasting = 0; is_lasting < 2; is_lasting++) {
        for (int number = 0, status = 0; WEXITSTATUS(status) != NEVER_REFUSED; number++) {
            if (fork() == 0) exit(starve(arguments[1], number));
            assert(wait(&status) > 0);
            if (status != SURVIVED << 8 && status != REPORTED << 8 && status != NEVER_REFUSED << 8) {
                fprintf(stderr, "status %#x at request %d, with is_lasting %d\n", status, number, is_lasting);
                return 1;
            }
            outcomes[WEXITSTATUS(status)]++;
        }
    }
    printf("%d shortages were reported, and %d survived\n", outcomes[REPORTED], outcomes[SURVIVED]);
    assert(outcomes[REPORTED] > 0 && outcomes[SURVIVED] > 0);
}
