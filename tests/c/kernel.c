/* Uses its host as a kernel built by TVM does: through pointer slots, and trusting tensors to be aligned. */
#include "wootz.h"

typedef struct {
    void* barrier;
    int32_t tasks;
} Group;

int (*__TVMBackendParallelLaunch)(int (*task)(int, Group*, void*), void* data, int tasks);
void* (*__TVMBackendAllocWorkspace)(int device_type, int device_id, uint64_t bytes, int code, int bits);
int (*__TVMBackendFreeWorkspace)(int device_type, int device_id, void* memory);
void TVMFFIErrorSetRaisedFromCStrParts(const char* kind, const char** parts, int32_t count);

typedef struct {
    const float* input;
    float* doubled;
    int64_t length;
} Job;

static int double_share(int task, Group* group, void* data) {
    Job* job = data;
    for (int64_t at = task; at < job->length; at += group->tasks) {
        if (job->input[at] < 0) {
            TVMFFIErrorSetRaisedFromCStrParts("ValueError", (const char*[]){"an element", NULL, " is negative"}, 3);
            return -1;
        }
        job->doubled[at] = 2 * job->input[at];
    }
    return 0;
}

/* (input, output, tasks): the input doubled, and in reverse. It returns 2 if anything is not aligned. */
int __tvm_ffi_mirror(void* handle, const WootzValue* arguments, int32_t count, WootzValue* result) {
    const WootzTensor* tensors[2];
    for (int at = 0; at < 2; at++) {
        int is_object = arguments[at].type_index == WOOTZ_TENSOR_OBJECT;
        tensors[at] = is_object ? &((WootzTensorObject*)arguments[at].pointer)->tensor : arguments[at].pointer;
        if ((uintptr_t)tensors[at]->data % 64 != 0 || tensors[at]->byte_offset != 0) return 2;
    }
    Job job = {tensors[0]->data, NULL, tensors[0]->shape[0]};
    job.doubled = __TVMBackendAllocWorkspace(WOOTZ_CPU, 0, job.length * sizeof(float), WOOTZ_FLOAT, 32);
    if (job.doubled == NULL || (uintptr_t)job.doubled % 64 != 0) return 2;
    int status = __TVMBackendParallelLaunch(double_share, &job, wootz_int_of(arguments[2]));
    float* output = tensors[1]->data;
    for (int64_t at = 0; status == 0 && at < job.length; at++) output[at] = job.doubled[job.length - 1 - at];
    return __TVMBackendFreeWorkspace(WOOTZ_CPU, 0, job.doubled) | status;
}
