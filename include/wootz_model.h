/* The interface of a library compiled by wootz: format version 1, for 64-bit Linux, in C99 or C++.
 *
 * Every model exports the same functions. Any number of threads may call them at once. The library checks
 * counts, types, devices, ranks, dimensions and alignment; the caller promises that each pointer that is not null
 * leads to as much memory as its sizes say, and that nothing else writes to that memory during the call.
 * `wootz inspect model.so` prints a model's inputs and outputs, in call order.
 */
#ifndef WOOTZ_MODEL_H
#define WOOTZ_MODEL_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Tensors ---- */

enum { WOOTZ_CPU = 1 };
enum { WOOTZ_INT = 0, WOOTZ_UINT = 1, WOOTZ_FLOAT = 2, WOOTZ_BFLOAT = 4, WOOTZ_BOOL = 6 };
enum {
    WOOTZ_FLOAT8_E4M3FN = 10,
    WOOTZ_FLOAT8_E4M3FNUZ = 11,
    WOOTZ_FLOAT8_E5M2 = 12,
    WOOTZ_FLOAT8_E5M2FNUZ = 13,
    WOOTZ_FLOAT8_E8M0 = 14
};

typedef struct {
    int32_t device_type; /* WOOTZ_CPU */
    int32_t device_id;
} WootzDevice;

/* f32 is {WOOTZ_FLOAT, 32, 1}, and bool is {WOOTZ_BOOL, 8, 1}. */
typedef struct {
    uint8_t code;
    uint8_t bits;
    uint16_t lanes;
} WootzDataType;

/* Laid out as DLPack's DLTensor. */
typedef struct {
    void* data; /* May be null if the tensor is empty. */
    WootzDevice device;
    int32_t ndim;
    WootzDataType dtype;
    int64_t* shape;
    int64_t* strides;     /* In elements. Null means contiguous and row-major. */
    uint64_t byte_offset; /* From data to the first element, which is aligned to its own size. */
} WootzTensor;

/* ---- The packed call, as tvm-ffi defines it ---- */

enum {
    WOOTZ_NONE = 0,
    WOOTZ_TENSOR_POINTER = 7, /* Points to a WootzTensor. */
    WOOTZ_C_STRING = 8,       /* Points to text that ends in NUL. */
    WOOTZ_FIRST_OBJECT = 64,  /* From here on, points to something that starts with a WootzObject. */
    WOOTZ_TENSOR_OBJECT = 70, /* Points to a WootzTensorObject. */
    WOOTZ_ARRAY_OBJECT = 71   /* Points to a WootzArrayObject. */
};

typedef struct {
    int32_t type_index;
    uint32_t small_length; /* Zero. */
    void* pointer;
} WootzValue;

typedef struct WootzObject {
    uint64_t counts; /* Strong references in the low half, weak ones in the high half. */
    int32_t type_index;
    uint32_t padding;
    void (*deleter)(struct WootzObject* self, int flags); /* Flag 1 destroys the contents, 2 frees the memory. */
} WootzObject;

typedef struct {
    WootzObject header;
    WootzTensor tensor;
} WootzTensorObject;

typedef struct {
    WootzObject header;
    WootzValue* items;
    int64_t size;
    int64_t capacity;
    void (*items_deleter)(void* items);
} WootzArrayObject;

/* Runs the model. The arguments are its inputs, as tensor pointers or tensor objects. Then either
 *   - its outputs follow, with exactly the right shapes, and are written in place (result may be null); or
 *   - nothing follows, and *result becomes a new tensor object, or an array of them if there are several outputs.
 * Returns 0, or -1 with the reason in wootz_last_error(). The handle is ignored. */
int __tvm_ffi_main(void* handle, const WootzValue* arguments, int32_t count, WootzValue* result);

/* The message of this thread's most recent failure, or "". It stays valid until this thread's next failure. */
const char* wootz_last_error(void);

/* Gives up the result of a packed call, and sets it to none. */
static inline void wootz_release(WootzValue* value) {
    if (value->type_index >= WOOTZ_FIRST_OBJECT) {
        WootzObject* object = (WootzObject*)value->pointer;
        if ((uint32_t)__atomic_sub_fetch(&object->counts, 1, __ATOMIC_ACQ_REL) == 0 && object->deleter) {
            object->deleter(object, 1);
            if (__atomic_sub_fetch(&object->counts, (uint64_t)1 << 32, __ATOMIC_ACQ_REL) == 0) object->deleter(object, 2);
        }
    }
    value->type_index = WOOTZ_NONE;
    value->pointer = 0;
}

/* ---- The call with a context ---- */

enum { WOOTZ_ALIGNMENT = 64, WOOTZ_MAX_THREADS = 1024 };

/* What wootz_run returns. */
enum {
    WOOTZ_OK = 0,
    WOOTZ_TYPE_ERROR = 1,             /* The wrong number of arguments, or a wrong element type. */
    WOOTZ_VALUE_ERROR = 2,            /* A wrong device, rank, dimension, address or setting. */
    WOOTZ_INDEX_ERROR = 3,            /* An index in the data is out of range. */
    WOOTZ_OUT_OF_MEMORY = 4,          /* Memory could not be had. */
    WOOTZ_INSUFFICIENT_OUTPUT = 5,    /* Some output's bytes exceed its capacity. */
    WOOTZ_INSUFFICIENT_WORKSPACE = 6, /* Try again with at least workspace_needed. */
    WOOTZ_CANCELLED = 7,              /* The cancel flag was set. */
    WOOTZ_INTERNAL_ERROR = 8,         /* A bug in wootz. */
    WOOTZ_EXTERNAL_ERROR = 9,         /* An external function failed with a kind of error that is not above. */
    WOOTZ_UNSUPPORTED_CPU = 10        /* The CPU lacks instructions that the library was compiled to use. */
};

/* Where an output goes. */
enum {
    WOOTZ_BIND_EXACT = 0,    /* Into the tensor, which has exactly the right type and shape, and any strides. */
    WOOTZ_BIND_BUFFER = 1,   /* Contiguously into the capacity bytes at data + byte_offset. */
    WOOTZ_BIND_ALLOCATE = 2, /* Into new memory. The library sets data, to null if the output is empty. */
    WOOTZ_BIND_OMIT = 3      /* Nowhere. */
};

typedef struct {
    /* Unless the binding is exact, the library fills in the type and the shape. Then shape is null, or has room for
     * ndim dimensions, where ndim is the output's rank. */
    WootzTensor tensor;
    uint64_t binding;
    uint64_t capacity; /* For WOOTZ_BIND_BUFFER. */
    uint64_t bytes;    /* Set by the library: the output's size, or 0 if the run ended before it was known. */
} WootzOutput;

typedef struct {
    uint64_t size; /* sizeof(WootzArguments) */
    const WootzTensor* inputs;
    uint64_t input_count;
    WootzOutput* outputs;
    uint64_t output_count;
    uint64_t workspace_needed; /* Set by the library: the bytes that the run had asked for when it ended. */
} WootzArguments;

/* A function that the model calls, and the host supplies. It runs on the thread that called the model, in that
 * thread's own floating-point mode. Its arguments are pointers to contiguous tensors, valid until it returns: first
 * its operands, which it must not write, then its results, which it must fill. It returns 0, or else sets *result to
 * a WOOTZ_C_STRING such as "ValueError: k is negative", which must outlive the return, and returns -1. */
typedef struct {
    const char* name;
    int (*function)(void* handle, const WootzValue* arguments, int32_t count, WootzValue* result);
    void* handle;
} WootzExternal;

/* Supplies external functions to every later call of this library, through either entry. The table ends with an
 * entry whose name is null, and may hold functions that the model does not use. It is not copied: keep it unchanged
 * while any call can use it. A null table withdraws the earlier one. */
void wootz_set_externals(const WootzExternal* table);

typedef void (*WootzTask)(void* data, uint64_t index);

/* What a run may use. The library supplies whatever is left zero. Later versions add fields at the end only. */
typedef struct {
    uint64_t size; /* sizeof(WootzContext) */
    void* user;    /* Passed to the callbacks. */

    /* Memory for everything but the outputs, aligned to WOOTZ_ALIGNMENT, used by one run at a time. */
    void* workspace;
    uint64_t workspace_bytes;

    /* Memory for a WOOTZ_BIND_ALLOCATE output, aligned to its element, or null. It is called on the caller's thread,
     * and not for an empty output. What it returns stays yours, even if the run fails. The default is
     * posix_memalign: free() the data after a success. After a failure, the library has done so. */
    void* (*allocate)(void* user, uint64_t output, uint64_t bytes);

    /* Calls task(data, index) once for each index below count, on any threads, and returns when all have returned.
     * count is at most the number of threads. */
    void (*parallel_for)(void* user, WootzTask task, void* data, uint64_t count);
    uint64_t threads; /* The default is WOOTZ_NUM_THREADS, or else the cores that the process may use. */

    /* The run stops soon after an atomic store makes this nonzero. A run that starts with it nonzero reports the
     * outputs' shapes and workspace_needed, as far as they do not depend on data, and touches no tensor's data. */
    const uint32_t* cancel;

    /* External functions for this run, found by name, in preference to those of wootz_set_externals. */
    const WootzExternal* externals;
    uint64_t external_count;

    /* Receives the message of a failure, cut to fit and ending in NUL, in place of wootz_last_error(). */
    char* error;
    uint64_t error_capacity;
} WootzContext;

/* Runs the model, and returns a status. The context may be null. In it and in the arguments, fields that this library
 * is too old to know must be zero. No other struct in this file will grow. */
int32_t wootz_run(const WootzContext* context, WootzArguments* arguments);

/* ---- Linked weights. The output of `wootz link-params` has these functions, and no others. ---- */

/* Everything that this points to is read-only, and lives as long as the library is loaded. */
typedef struct {
    const char* name;     /* UTF-8, followed by a NUL. No other weight has it. */
    uint64_t name_length; /* Without that NUL. */
    uint64_t bytes;
    uint64_t packed;    /* 1 if the data is in a kernel's own layout. The tensor then has one axis. */
    WootzTensor tensor; /* Contiguous, and aligned to WOOTZ_ALIGNMENT. */
} WootzWeight;

/* Each fills in *weight and returns 0, or returns -1 if there is no such weight. Indices follow the names' order. */
int32_t wootz_weight_at(uint64_t index, WootzWeight* weight);
int32_t wootz_weight_named(const char* name, uint64_t name_length, WootzWeight* weight);

/* The same as packed functions: () -> int, (index) -> string, (name) -> tensor object and (name) -> bool. Their errors
 * go to tvm-ffi or to wootz's Module, if that is the caller, and not to wootz_last_error(). */
int __tvm_ffi_weight_count(void* handle, const WootzValue* arguments, int32_t count, WootzValue* result);
int __tvm_ffi_weight_name(void* handle, const WootzValue* arguments, int32_t count, WootzValue* result);
int __tvm_ffi_weight(void* handle, const WootzValue* arguments, int32_t count, WootzValue* result);
int __tvm_ffi_weight_is_packed(void* handle, const WootzValue* arguments, int32_t count, WootzValue* result);

#ifdef __cplusplus
}
#endif

#endif
