/* libwootz: packed functions, the registry and modules, for C99 or C++ on 64-bit Linux. It holds no compiler.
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

#ifdef __cplusplus
}
#endif

#endif
