/* Reads a handwritten digit with no C library, and exits with that digit as its status.
 *
 *   wootz compile ../digits/model.onnx --freestanding -o digits.o
 *   cc -ffreestanding -fno-stack-protector -nostdlib -static main.c digits.o -o main && ./main; echo $?
 *
 * Only _start knows that this runs on Linux. Firmware would call read_digit from its own entry.
 */
#include <stddef.h>

#include "digits.h"

enum { FAILED = 255 };

static const float seven[64] = {
    0, 0, 5,  16, 12, 2,  0, 0,
    0, 0, 4,  11, 16, 10, 0, 0,
    0, 0, 0,  0,  14, 11, 0, 0,
    0, 0, 2,  4,  14, 14, 2, 0,
    0, 0, 13, 16, 16, 10, 4, 0,
    0, 0, 3,  10, 14, 0,  0, 0,
    0, 0, 0,  15, 5,  0,  0, 0,
    0, 0, 6,  11, 0,  0,  0, 0,
};

static _Alignas(64) char workspace[1 << 20];

static int read_digit(const float* image) {
    digits_sizes sizes;
    if (digits_measure(NULL, 1, &sizes) != DIGITS_STATUS_OK || sizes.workspace_bytes > sizeof workspace) return FAILED;

    float probabilities[10];
    if (digits_run(workspace, sizes.workspace_bytes, 1, image, probabilities) != DIGITS_STATUS_OK) return FAILED;
    int best = 0;
    for (int digit = 1; digit < 10; digit++) {
        if (probabilities[digit] > probabilities[best]) best = digit;
    }
    return best;
}

/* All that the model needs from its surroundings. */

void* memmove(void* to, const void* from, size_t count) {
    for (size_t done = 0; done < count; done++) {
        size_t at = (uintptr_t)to < (uintptr_t)from ? done : count - 1 - done;
        ((char*)to)[at] = ((const char*)from)[at];
    }
    return to;
}

void* memcpy(void* to, const void* from, size_t count) {
    return memmove(to, from, count);
}

void* memset(void* to, int byte, size_t count) {
    for (size_t at = 0; at < count; at++) ((char*)to)[at] = (char)byte;
    return to;
}

#if defined(__x86_64__)
__attribute__((force_align_arg_pointer)) void _start(void) {
    __asm__ volatile("syscall" : : "a"(60), "D"(read_digit(seven)));
}
#elif defined(__aarch64__)
void _start(void) {
    __asm__ volatile("mov x0, %0\n mov x8, 93\n svc 0" : : "r"((long)read_digit(seven)) : "x0", "x8");
}
#endif
