/* Preloaded into a process with a limit on the size of files, this sends it $SIGNAL_WHEN_FULL in mid-write. */
#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static ssize_t watched(ssize_t written) {
    if (written < 0 && errno == EFBIG) {
        raise(atoi(getenv("SIGNAL_WHEN_FULL")));
        errno = EFBIG;
    }
    return written;
}

ssize_t write(int file, const void* bytes, size_t length) { return watched(syscall(SYS_write, file, bytes, length)); }

ssize_t pwrite64(int file, const void* bytes, size_t length, off64_t offset) {
    return watched(syscall(SYS_pwrite64, file, bytes, length, offset));
}

ssize_t copy_file_range(int from, off64_t* from_offset, int to, off64_t* to_offset, size_t length, unsigned flags) {
    return watched(syscall(SYS_copy_file_range, from, from_offset, to, to_offset, length, flags));
}
