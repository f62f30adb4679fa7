/* Two models in one program: the first scores a handwritten digit, and the second picks the scores that stand out.
 *
 *   wootz compile ../digits/model.onnx -o digits.a
 *   wootz compile likely.onnx -o likely.a
 *   cc main.c digits.a likely.a -lm -o main && ./main
 */
#include <stdio.h>

#include "digits.h"
#include "likely.h"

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

int main(void) {
    float probabilities[10];
    if (digits_run(1, seven, probabilities) != DIGITS_STATUS_OK) {
        fprintf(stderr, "%s\n", digits_last_error());
        return 1;
    }

    /* How many places there are depends on the data, so this output has a capacity, and its shape comes back. */
    const float threshold = 0.0001f;
    int64_t places[10], shape[2];
    if (likely_run(10, probabilities, &threshold, places, 10, shape) != LIKELY_STATUS_OK) {
        fprintf(stderr, "%s\n", likely_last_error());
        return 1;
    }
    for (int64_t index = 0; index < shape[1]; index++) {
        printf("%d, with probability %.4f\n", (int)places[index], probabilities[places[index]]);
    }
    return 0;
}
