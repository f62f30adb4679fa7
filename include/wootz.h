/* libwootz: packed functions, the registry, modules and executions, for C99 or C++ on 64-bit Linux.
 * It holds no compiler.
 *
 *     cargo build --release -p wootz-c
 *     cc -I include main.c -L target/release -lwootz
 *
 * Values and objects have tvm-ffi's layouts. Unless it says otherwise, each function here
 *   - may be called on any thread;
 *   - returns 0, or else raises an error for wootz_error_take(), zeroes its result and returns -1;
 *   - only borrows its arguments, and gives the caller one reference to its result;
 *   - refuses a null pointer and an object of the wrong type, and trusts any other pointer.
 */
#ifndef WOOTZ_H
#define WOOTZ_H

#include <stddef.h>
#include <string.h>

#include "wootz_model.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Values ---- */

/* Type indices, besides those of wootz_model.h. A string may be in any of three forms: use wootz_value_text(). */
enum {
    WOOTZ_INT_VALUE = 1,
    WOOTZ_BOOL_VALUE = 2,
    WOOTZ_FLOAT_VALUE = 3,
    WOOTZ_HANDLE_VALUE = 4,  /* An address that is never looked behind. */
    WOOTZ_BYTES_POINTER = 9, /* Points to a WootzText. For arguments only. */
    WOOTZ_ERROR_OBJECT = 67,
    WOOTZ_FUNCTION_OBJECT = 68,
    WOOTZ_MODULE_OBJECT = 73
};

typedef struct {
    const char* data;
    size_t size;
} WootzText;

static inline WootzValue wootz_pointer_value(int32_t type_index, const void* pointer) {
    WootzValue value = {type_index, 0, (void*)pointer};
    return value;
}

/* Borrows the object: the value is a reference of its own only after wootz_object_retain(). */
static inline WootzValue wootz_object_value(WootzObject* object) {
    return wootz_pointer_value(object ? object->type_index : (int32_t)WOOTZ_NONE, object);
}

static inline WootzValue wootz_int_value(int64_t number) {
    return wootz_pointer_value(WOOTZ_INT_VALUE, (void*)(intptr_t)number);
}

static inline WootzValue wootz_float_value(double number) {
    WootzValue value = {WOOTZ_FLOAT_VALUE, 0, NULL};
    memcpy(&value.pointer, &number, sizeof number);
    return value;
}

/* These two do not check the type index. The first also reads a bool. */
static inline int64_t wootz_int_of(WootzValue value) { return (int64_t)(intptr_t)value.pointer; }

static inline double wootz_float_of(WootzValue value) {
    double number;
    memcpy(&number, &value.pointer, sizeof number);
    return number;
}

/* The contents of a string or of bytes, valid while *value stays where it is. */
int wootz_value_text(const WootzValue* value, WootzText* text);

/* A value that outlives the call, or can be a result: text is copied, and an object retained. A tensor pointer is
 * refused. Give it up with wootz_release(). */
int wootz_value_keep(const WootzValue* borrowed, WootzValue* owned);

/* ---- Reference counts. Both accept null, and cannot fail. ---- */

/* Adds a reference, and returns the object. */
WootzObject* wootz_object_retain(WootzObject* object);
void wootz_object_release(WootzObject* object);

/* ---- Errors ---- */

/* The kind is the name of a Python exception, such as "ValueError". Both texts are UTF-8, followed by a NUL. */
typedef struct {
    WootzObject header;
    WootzText kind;
    WootzText message;
} WootzError;

/* Stores an error for this thread, in place of any earlier one, and returns -1. If the process has loaded
 * libtvm_ffi.so, errors are shared with that. */
int wootz_error_raise(const char* kind, const char* message);

/* Removes this thread's error and returns it, or null. Give it up with wootz_object_release(&error->header). */
WootzError* wootz_error_take(void);

/* ---- Functions ---- */

/* It borrows its arguments, and may set *result, which starts as none, to a value that it gives up. It returns 0, or
 * else leaves *result alone, raises an error and returns -1. It may be called on any thread. */
typedef int (*WootzEntry)(void* handle, const WootzValue* arguments, int32_t count, WootzValue* result);

/* Makes a function. finalise, unless it is null, gets the handle when the last reference goes, on whichever thread. */
int wootz_function_new(WootzEntry entry, void* handle, void (*finalise)(void* handle), WootzObject** function);

/* Calls a function. Give up the result with wootz_release(). */
int wootz_function_call(WootzObject* function, const WootzValue* arguments, int32_t count, WootzValue* result);

/* The convention of TVM up to 0.20. Type codes: int 0, uint 1, float 2, handle 3, null 4, data type 5, device 6,
 * tensor pointer 7, string 11, bytes 12. No other object crosses, and a result cannot be a tensor. */
typedef union {
    int64_t v_int64;
    double v_float64;
    void* v_handle;
    const char* v_str;
    WootzDataType v_type;
    WootzDevice v_device;
} WootzClassicValue;

typedef int (*WootzClassicEntry)(const WootzClassicValue* values, const int* codes, int count);
typedef int (*WootzClassicEntryWithResult)(const WootzClassicValue* values, const int* codes, int count,
                                           WootzClassicValue* result, int* result_code, void* resource);

int wootz_function_from_classic(WootzClassicEntry entry, WootzObject** function);
int wootz_function_from_classic_with_result(WootzClassicEntryWithResult entry, void* resource,
                                            void (*finalise)(void* resource), WootzObject** function);

/* ---- The registry. Names are UTF-8. ---- */

/* A name that is taken is an error, unless replace is nonzero. */
int wootz_registry_register(const char* name, WootzObject* function, int replace);

/* A missing name is an error, which lists near matches. */
int wootz_registry_get(const char* name, WootzObject** function);
int wootz_registry_remove(const char* name);

/* Every name, sorted, as strings in a WootzArrayObject. Give it up with wootz_release(). */
int wootz_registry_list(WootzValue* names);

/* ---- Modules ---- */

/* Loads a compiled model, linked parameters, a C library written for tvm-ffi, or kernels exported by TVM. It runs the
 * library's code. A model's external functions have to be in the registry already. */
int wootz_module_load(const char* path, WootzObject** module);

/* The function that the library exports as __tvm_ffi_NAME. A model's is "main". It may outlive the module. */
int wootz_module_function(WootzObject* module, const char* name, WootzObject** function);

/* ---- Models, pools and executions. docs/executions.md and docs/driver.md give the rules in full. ----
 *
 * From here on, a failure returns its status in place of -1, and still raises its message for wootz_error_take().
 * A null pointer, or a call out of turn, is a WOOTZ_VALUE_ERROR.
 *
 * The three handles are not objects. Free each once, when no call is using it, and in any order: an execution keeps
 * its model and its bound pools alive. Freeing null does nothing.
 *
 * A struct with a size may gain fields at its end. Zero it and set size to its sizeof, even to receive a result.
 * Fields that this library does not know must be zero, and are zero in a result. */

/* Statuses, besides those of wootz_model.h. */
enum {
    WOOTZ_UNKNOWN_ARGUMENT = 16,  /* No input or output has this name or index. */
    WOOTZ_NULL_MISMATCH = 17,     /* A null pointer with a length, or another pointer with none. */
    WOOTZ_WRONG_LENGTH = 18,      /* A length that is not the operand's size. */
    WOOTZ_OUTSIDE_POOL = 19,      /* A region outside its pool, or a pool outside its file. */
    WOOTZ_MISALIGNED = 20,        /* Not aligned to the element's size, or a workspace to WOOTZ_ALIGNMENT. */
    WOOTZ_READ_ONLY = 21,         /* A read-only pool would be written. */
    WOOTZ_OVERLAP = 22,           /* An output overlaps another argument, or itself. */
    WOOTZ_UNBOUND = 23,           /* An input or output has not been bound. */
    WOOTZ_WRONG_SHAPE = 24,       /* Dimensions or strides are missing, out of range or contradictory. */
    WOOTZ_VALUE_REQUIRED = 25,    /* No value for an input that needs one. */
    WOOTZ_DEADLINE_EXCEEDED = 26, /* The deadline passed before the run ended. */
    WOOTZ_NOT_YET_KNOWN = 27,     /* The answer is known only after a run. */
    WOOTZ_POOL_ERROR = 28,        /* A pool could not be made, or its file was truncated. */
    WOOTZ_WORKER_ERROR = 29       /* A worker could not be started for the run, or ended during it. */
};

typedef struct WootzModel WootzModel;
typedef struct WootzMemory WootzMemory;
typedef struct WootzExecution WootzExecution;

/* ---- Models. Any failure to load is a WOOTZ_VALUE_ERROR. ---- */

/* Loads a compiled model into this process. Its external functions have to be in the registry already. */
int wootz_model_load(const char* path, WootzModel** model);

/* Zero means the default. */
typedef struct {
    uint64_t size;
    const char* program;          /* The default is wootz-worker, beside this program or else on the PATH. */
    const char* const* arguments; /* For the program, after its name. */
    uint64_t argument_count;
    uint64_t workers;          /* How many runs proceed at once, each in its own process: 1. */
    uint64_t grace_ns;         /* How long a worker has to stop when told to, before it is killed: 250 ms. */
    uint64_t start_timeout_ns; /* How long a worker has to start and load the model: 30 s. */
} WootzDriverOptions;

/* Loads a compiled model into a worker process, whose crash or hang costs one run. The options may be null. */
int wootz_model_load_in_worker(const char* path, const WootzDriverOptions* options, WootzModel** model);

/* Makes this process the worker of the model that started it, and never returns. Register external functions first. */
void wootz_worker_main(void);

/* Counts the model's living workers, and stores as many of their process ids as fit, oldest first. */
int wootz_model_worker_ids(const WootzModel* model, uint32_t* ids, uint64_t capacity, uint64_t* count);

void wootz_model_free(WootzModel* model);

/* What these two structs point to lasts until the model is freed. */
typedef struct {
    uint64_t size;
    uint64_t input_count;
    uint64_t output_count;
    const char* target; /* The CPU that it was compiled for. */
    uint64_t strict_math;
} WootzModelInfo;

/* An input with either of the first two may be bound to no value. An opaque one takes bytes of any length. */
enum { WOOTZ_OPTIONAL = 1, WOOTZ_HAS_DEFAULT = 2, WOOTZ_OPAQUE = 4 };

typedef struct {
    uint64_t size;
    WootzText name; /* UTF-8, followed by a NUL. */
    WootzDataType dtype;
    uint32_t flags;
    uint64_t rank;
    const int64_t* shape;               /* -1 where it is dynamic. */
    const char* const* dimension_names; /* Null where it is fixed. Otherwise a name, or a formula for people. */
    uint64_t alias_count;
    const uint64_t* aliases; /* The inputs that this output may overlap. */
} WootzOperand;

int wootz_model_info(const WootzModel* model, WootzModelInfo* info);
int wootz_model_input(const WootzModel* model, uint64_t index, WootzOperand* input);
int wootz_model_output(const WootzModel* model, uint64_t index, WootzOperand* output);

/* ---- Pools ---- */

enum { WOOTZ_ACCESS_READ_ONLY = 0, WOOTZ_ACCESS_WRITABLE = 1 };

/* Writable zeros in shared memory, whose size nobody can change. */
int wootz_memory_anonymous(uint64_t length, WootzMemory** pool);

/* These two map a regular file or shared memory, which must not be truncated during a run in this process, a read or
 * a write. The descriptor is duplicated, so it stays yours. A length of 0 means the rest of the file. */
int wootz_memory_from_fd(int fd, uint64_t offset, uint64_t length, int access, WootzMemory** pool);
int wootz_memory_open(const char* path, int access, WootzMemory** pool);

void wootz_memory_free(WootzMemory* pool);

/* The data and the descriptor are the pool's, until it is freed. Keep clear of bytes that a run is using. */
typedef struct {
    uint64_t size;
    void* data;
    uint64_t length;
    uint64_t file_offset;
    int32_t fd;
    int32_t access;
} WootzMemoryInfo;

int wootz_memory_info(const WootzMemory* pool, WootzMemoryInfo* info);

/* These copy from and to memory outside the pool, after waiting for any run that they would conflict with. */
int wootz_memory_read(const WootzMemory* pool, uint64_t offset, void* bytes, uint64_t length);
int wootz_memory_write(const WootzMemory* pool, uint64_t offset, const void* bytes, uint64_t length);

/* ---- Arguments ---- */

enum {
    WOOTZ_NO_VALUE = 0,   /* An input's default or absence, or an output that is not wanted. */
    WOOTZ_AT_POINTER = 1, /* length bytes at pointer. Null with length 0 is no value. */
    WOOTZ_IN_POOL = 2     /* length bytes at offset in pool. Offset 0 with length 0 is the whole pool. */
};

/* Fields that its place does not use are zero. When the dimensions contain a 0, length 0 is an empty tensor.
 * Binding copies the struct, the shape and the strides. The bytes at a pointer must be there for every run while they
 * are bound, and during a run nothing else may write them, or read those of an output. */
typedef struct {
    uint64_t size;
    uint32_t place;
    uint32_t rank; /* The length of shape and of strides. */
    void* pointer;
    const WootzMemory* pool;
    uint64_t offset;
    uint64_t length;
    const int64_t* shape;   /* A dynamic input needs it. Without it, a dynamic output's length is a capacity. */
    const int64_t* strides; /* In elements, or null. The bytes run from the lowest element to the end of the highest. */
} WootzArgument;

static inline WootzArgument wootz_no_value(void) {
    WootzArgument argument = {sizeof(WootzArgument), WOOTZ_NO_VALUE, 0, NULL, NULL, 0, 0, NULL, NULL};
    return argument;
}

static inline WootzArgument wootz_at_pointer(const void* pointer, uint64_t length) {
    WootzArgument argument = {sizeof(WootzArgument), WOOTZ_AT_POINTER, 0, (void*)pointer, NULL, 0, length, NULL, NULL};
    return argument;
}

static inline WootzArgument wootz_in_pool(const WootzMemory* pool, uint64_t offset, uint64_t length) {
    WootzArgument argument = {sizeof(WootzArgument), WOOTZ_IN_POOL, 0, NULL, pool, offset, length, NULL, NULL};
    return argument;
}

/* ---- Executions. Each takes one call at a time, besides wootz_execution_cancel(). Many may share a model. ---- */

int wootz_execution_new(const WootzModel* model, WootzExecution** execution);

/* Cancels a started run, and waits for it. */
void wootz_execution_free(WootzExecution* execution);

/* A binding lasts until it is replaced or cleared. A refused one leaves the execution as it was. */
int wootz_execution_bind_input(WootzExecution* execution, uint64_t index, const WootzArgument* argument);
int wootz_execution_bind_output(WootzExecution* execution, uint64_t index, const WootzArgument* argument);
int wootz_execution_bind_input_named(WootzExecution* execution, const char* name, const WootzArgument* argument);
int wootz_execution_bind_output_named(WootzExecution* execution, const char* name, const WootzArgument* argument);

/* Whether later bindings may be longer than their operands. The excess is never touched. */
int wootz_execution_allow_padding(WootzExecution* execution, int allowed);

/* Unbinds every argument and the workspace, and forgets the deadline and any cancellation. */
int wootz_execution_clear(WootzExecution* execution);

/* An output's shape, as the last run found it, or else worked out from the bound inputs' shapes. shape has room for
 * capacity dimensions. After WOOTZ_INSUFFICIENT_OUTPUT, this gives the shape that was needed. */
int wootz_execution_output_shape(WootzExecution* execution, uint64_t index, int64_t* shape, uint64_t capacity,
                                 uint64_t* rank);
int wootz_execution_output_shape_named(WootzExecution* execution, const char* name, int64_t* shape, uint64_t capacity,
                                       uint64_t* rank);

/* Runs the model. After a failure the outputs' contents are unspecified, and the execution can be used again. */
int wootz_execution_run(WootzExecution* execution);

/* Starts a run on the execution's own thread. wootz_execution_wait() returns its status, a refusal's included. Until
 * then the execution can only be polled, cancelled or freed. */
int wootz_execution_start(WootzExecution* execution);
int wootz_execution_is_done(WootzExecution* execution, int* is_done);
int wootz_execution_wait(WootzExecution* execution);

/* The run in progress, or else the next, ends soon with WOOTZ_CANCELLED, unless it finishes first. */
int wootz_execution_cancel(WootzExecution* execution);

/* Sets a moment, measured from now, after which every run ends with WOOTZ_DEADLINE_EXCEEDED. */
#define WOOTZ_NO_DEADLINE UINT64_MAX
int wootz_execution_set_deadline(WootzExecution* execution, uint64_t nanoseconds);

/* 0 leaves the number to the model. */
int wootz_execution_set_threads(WootzExecution* execution, uint64_t threads);

/* The rest are for a model in this process. With a worker, they give WOOTZ_VALUE_ERROR. */

/* The memory for intermediates, whose size depends on the bindings and the threads. No value restores the model's. */
int wootz_execution_workspace_size(WootzExecution* execution, uint64_t* bytes);
int wootz_execution_set_workspace(WootzExecution* execution, const WootzArgument* workspace);

/* Lends your threads. It is called on the run's thread, calls task(data, index) for each index below count on any
 * threads, and returns when those calls have. Indices that it leaves out are done afterwards. */
typedef void (*WootzParallelFor)(void* user, WootzTask task, void* data, uint64_t count);
int wootz_execution_set_parallel_for(WootzExecution* execution, WootzParallelFor parallel_for, void* user);

#ifdef __cplusplus
}
#endif

#endif
