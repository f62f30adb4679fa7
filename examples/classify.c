/* Prints the likeliest classes of one image, using a compiled model and nothing else.
 *
 *     wootz compile examples/digits/model.onnx -o libdigits.so
 *     cc -I include examples/classify.c ./libdigits.so -o classify
 *     ./classify examples/digits/seven.npy
 *
 * The image is float32, scaled as the model expects: a .npy file, or raw numbers with their shape given after the
 * file's name, as in `./classify photo.raw 1x3x224x224`. The model takes that one input and gives float32 scores.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "wootz_model.h"

enum { MAX_RANK = 8, CLASSES_SHOWN = 5 };

static void fail(const char* subject, const char* why) {
    fprintf(stderr, "classify: %s: %s\n", subject, why);
    exit(1);
}

/* Reads "1x3x224x224", or "1, 3, 224, 224)", and returns the rank. */
static int32_t parse_shape(const char* text, int64_t shape[MAX_RANK]) {
    int32_t rank = 0;
    for (const char* next = text; *next && *next != ')'; next += strspn(next, "x, ")) {
        if (rank == MAX_RANK || *next < '0' || *next > '9') fail(text, "this is not an image's shape");
        char* end;
        shape[rank++] = strtoll(next, &end, 10);
        next = end;
    }
    return rank;
}

/* Leaves the file at its first number, and returns the rank. */
static int32_t read_npy_header(FILE* file, const char* path, int64_t shape[MAX_RANK]) {
    static char header[1 << 16];
    unsigned char start[10];
    if (fread(start, sizeof start, 1, file) != 1 || memcmp(start, "\x93NUMPY\x01", 7) != 0)
        fail(path, "this is not a version 1 .npy file; for raw numbers, give their shape");
    if (fread(header, start[8] | start[9] << 8, 1, file) != 1) fail(path, "the header is cut short");
    const char* sizes = strchr(header, '(');
    if (!sizes || !strstr(header, "'<f4'") || !strstr(header, "'fortran_order': False"))
        fail(path, "the image must be little-endian float32, in C order");
    return parse_shape(sizes + 1, shape);
}

static float* read_pixels(FILE* file, const char* path, const WootzTensor* image) {
    size_t count = 1;
    for (int32_t axis = 0; axis < image->ndim; axis++) {
        if (image->shape[axis] == 0 || (uint64_t)image->shape[axis] > INT32_MAX / count)
            fail(path, "the image is empty or too large");
        count *= (size_t)image->shape[axis];
    }
    float* pixels = malloc(count * sizeof(float));
    if (!pixels) fail(path, strerror(errno));
    if (fread(pixels, sizeof(float), count, file) != count || fgetc(file) != EOF)
        fail(path, "the amount of data does not fit the shape");
    return pixels;
}

static const float* scores;

static int by_falling_score(const void* left, const void* right) {
    float a = scores[*(const int64_t*)left], b = scores[*(const int64_t*)right];
    return (a < b) - (a > b);
}

static void print_top_classes(const WootzTensor* output) {
    if (output->dtype.code != WOOTZ_FLOAT || output->dtype.bits != 32) fail("the model", "its scores are not float32");
    if (output->ndim > 1 && output->shape[0] != 1) fail("the model", "it gave scores for several images");
    int64_t count = 1;
    for (int32_t axis = 0; axis < output->ndim; axis++) count *= output->shape[axis];
    int64_t* classes = calloc((size_t)count + 1, sizeof *classes);
    if (!classes) fail("the scores", strerror(errno));
    for (int64_t i = 0; i < count; i++) classes[i] = i;
    scores = (const float*)((const char*)output->data + output->byte_offset);
    qsort(classes, (size_t)count, sizeof *classes, by_falling_score);
    for (int64_t i = 0; i < count && i < CLASSES_SHOWN; i++)
        printf("class %lld: %g\n", (long long)classes[i], scores[classes[i]]);
    free(classes);
}

int main(int argc, char** argv) {
    if (argc != 2 && argc != 3) {
        fputs("usage: classify IMAGE.npy\n       classify IMAGE.raw 1x3x224x224\n", stderr);
        return 2;
    }
    FILE* file = fopen(argv[1], "rb");
    if (!file) fail(argv[1], strerror(errno));
    int64_t shape[MAX_RANK];
    WootzTensor image = {.device = {WOOTZ_CPU, 0}, .dtype = {WOOTZ_FLOAT, 32, 1}, .shape = shape};
    image.ndim = argc == 3 ? parse_shape(argv[2], shape) : read_npy_header(file, argv[1], shape);
    image.data = read_pixels(file, argv[1], &image);
    fclose(file);

    /* With no output among the arguments, the library allocates one. */
    WootzValue argument = {WOOTZ_TENSOR_POINTER, 0, &image}, result = {WOOTZ_NONE, 0, NULL};
    if (__tvm_ffi_main(NULL, &argument, 1, &result) != 0) fail("the model", wootz_last_error());
    if (result.type_index != WOOTZ_TENSOR_OBJECT) fail("the model", "it has several outputs");
    print_top_classes(&((WootzTensorObject*)result.pointer)->tensor);
    wootz_release(&result);
    free(image.data);
    return 0;
}
