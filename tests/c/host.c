/* A C host of libwootz. Its arguments are libraries: extension.c, TVM's `mirror` kernel, the model `sum_and_product`,
 * and linked parameters with the one tensor "a long name" = f32[3] {0, 1, 2}. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "wootz.h"

#define CHECK(condition) ((condition) ? (void)0 : fail(__LINE__, #condition))
#define OK(call) CHECK((call) == 0)
#define FAILS(call, kind, words) CHECK((call) == -1 && raised(kind, words))

static void fail(int line, const char* condition) {
    WootzError* error = wootz_error_take();
    fprintf(stderr, "line %d: %s is false; the error is \"%s\"\n", line, condition, error ? error->message.data : "");
    exit(1);
}

static int raised(const char* kind, const char* words) {
    WootzError* error = wootz_error_take();
    if (error == NULL) return 0;
    int matches = strcmp(error->kind.data, kind) == 0 && strstr(error->message.data, words) != NULL;
    if (!matches) fprintf(stderr, "%s: %s\n", error->kind.data, error->message.data);
    wootz_object_release(&error->header);
    return matches && wootz_error_take() == NULL;
}

static int says(const WootzValue* value, const char* expected) {
    WootzText text;
    OK(wootz_value_text(value, &text));
    return text.size == strlen(expected) && !memcmp(text.data, expected, text.size);
}

static int finalised;

static void finalise(void* handle) {
    finalised++;
    free(handle);
}

static int echo(void* handle, const WootzValue* arguments, int32_t count, WootzValue* result) {
    (void)handle;
    return count == 1 ? wootz_value_keep(arguments, result) : wootz_error_raise("LookupError", "echo takes one");
}

static void test_functions(void) {
    WootzObject* function;
    WootzValue result, argument = wootz_float_value(-0.0);
    OK(wootz_function_new(echo, malloc(1), finalise, &function));
    OK(wootz_function_call(function, &argument, 1, &result));
    CHECK(memcmp(&result, &argument, sizeof result) == 0 && wootz_float_of(result) == 0);
    const char* texts[] = {"", "short", "too long to be inline"};
    for (int at = 0; at < 3; at++) {
        argument = wootz_pointer_value(WOOTZ_C_STRING, texts[at]);
        OK(wootz_function_call(function, &argument, 1, &result));
        CHECK(says(&result, texts[at]));
        wootz_release(&result);
    }
    argument = wootz_object_value(function);
    OK(wootz_function_call(function, &argument, 1, &result));
    CHECK(result.pointer == function && wootz_object_retain(function) == function);
    wootz_release(&result);
    wootz_object_release(function);

    FAILS(wootz_function_call(function, NULL, 0, &result), "LookupError", "echo takes one");
    FAILS(wootz_function_call(function, NULL, 1, &result), "ValueError", "arguments");
    FAILS(wootz_function_call(function, &argument, -1, &result), "ValueError", "count");
    FAILS(wootz_function_call(function, &argument, 1, NULL), "ValueError", "null");
    FAILS(wootz_function_call(NULL, NULL, 0, &result), "TypeError", "expected Function");
    FAILS(wootz_value_text(&argument, &(WootzText){0}), "TypeError", "expected string");
    CHECK(finalised == 0);
    wootz_object_release(function);
    CHECK(finalised == 1);
    FAILS(wootz_function_new(NULL, NULL, finalise, &function), "ValueError", "null");
    CHECK(function == NULL && finalised == 1);
}

static int is_seven(const WootzClassicValue* values, const int* codes, int count) {
    return count == 1 && codes[0] == 0 && values[0].v_int64 == 7 ? 0 : 5;
}

static int name_resource(const WootzClassicValue* values, const int* codes, int count, WootzClassicValue* result,
                         int* result_code, void* resource) {
    (void)values, (void)codes;
    result->v_str = resource;
    *result_code = 11;
    return count == 0 ? 0 : wootz_error_raise("TypeError", "takes none");
}

static void test_classic_functions(void) {
    WootzObject *plain, *with_result;
    WootzValue result, seven = wootz_int_value(7);
    OK(wootz_function_from_classic(is_seven, &plain));
    OK(wootz_function_from_classic_with_result(name_resource, strcpy(malloc(13), "the resource"), free, &with_result));
    OK(wootz_function_call(plain, &seven, 1, &result));
    FAILS(wootz_function_call(plain, NULL, 0, &result), "RuntimeError", "status 5");
    FAILS(wootz_function_call(with_result, &seven, 1, &result), "TypeError", "takes none");
    OK(wootz_function_call(with_result, NULL, 0, &result));
    wootz_object_release(plain);
    wootz_object_release(with_result);
    CHECK(says(&result, "the resource"));
    wootz_release(&result);
}

/* It ends with an error raised, which is neither leaked nor seen by another thread. */
static void* use_registry(void* unused) {
    WootzObject* function;
    OK(wootz_registry_get("test.echo", &function));
    CHECK(wootz_function_call(function, NULL, 0, &(WootzValue){0}) == -1);
    wootz_object_release(function);
    return unused;
}

static void test_registry(void) {
    WootzObject *first, *second, *found;
    WootzValue names;
    finalised = 0;
    OK(wootz_function_new(echo, NULL, finalise, &first));
    OK(wootz_function_new(echo, NULL, finalise, &second));
    OK(wootz_registry_register("test.echo", first, 0));
    wootz_object_release(first);
    FAILS(wootz_registry_register("test.echo", second, 0), "ValueError", "already registered");
    FAILS(wootz_registry_register("\xff", second, 0), "ValueError", "UTF-8");
    FAILS(wootz_registry_get("test.ecko", &found), "ValueError", "did you mean \"test.echo\"");
    OK(wootz_registry_register("test.echo", second, 1));
    OK(wootz_registry_register("a", second, 0));
    OK(wootz_registry_get("test.echo", &found));
    CHECK(finalised == 1 && found == second);

    pthread_t threads[4];
    for (int at = 0; at < 4; at++) OK(pthread_create(&threads[at], NULL, use_registry, NULL));
    for (int at = 0; at < 4; at++) OK(pthread_join(threads[at], NULL));
    CHECK(wootz_error_take() == NULL);

    OK(wootz_registry_list(&names));
    WootzArrayObject* array = names.pointer;
    CHECK(array->size == 2 && says(&array->items[0], "a") && says(&array->items[1], "test.echo"));
    wootz_release(&names);
    OK(wootz_registry_remove("test.echo"));
    OK(wootz_registry_remove("a"));
    FAILS(wootz_registry_remove("a"), "ValueError", "\"a\"");
    wootz_object_release(found);
    wootz_object_release(second);
    CHECK(finalised == 2);
}

static WootzObject* function_of(const char* path, const char* name) {
    WootzObject *module, *function;
    OK(wootz_module_load(path, &module));
    FAILS(wootz_module_function(module, "absent", &function), "AttributeError", "\"absent\"");
    FAILS(wootz_registry_register("module", module, 0), "TypeError", "a Module");
    OK(wootz_module_function(module, name, &function));
    wootz_object_release(module);
    return function;
}

static void test_extension(const char* path) {
    WootzObject *apply = function_of(path, "apply"), *increment = function_of(path, "increment"), *module;
    WootzValue result, arguments[] = {wootz_object_value(increment), wootz_int_value(-5)};
    OK(wootz_function_call(apply, arguments, 2, &result));
    CHECK(result.type_index == WOOTZ_INT_VALUE && wootz_int_of(result) == -4);
    FAILS(wootz_function_call(apply, arguments, 1, &result), "TypeError", "increment takes one int");
    FAILS(wootz_module_load("absent.so", &module), "FileNotFoundError", "absent.so");
    wootz_object_release(apply);
    wootz_object_release(increment);
}

static WootzTensor matrix(float* data, int64_t* shape) {
    return (WootzTensor){data, {WOOTZ_CPU, 0}, 2, {WOOTZ_FLOAT, 32, 1}, shape, NULL, 0};
}

/* The kernel computes y[i] = 2 x[i] + 2 x[rows - 1 - i], in parallel, through a workspace and with aligned vectors. */
static void test_kernel(const char* path) {
    enum { ROWS = 37, WIDTH = 16, COUNT = ROWS * WIDTH };
    WootzObject* mirror = function_of(path, "mirror");
    for (int skew = 0; skew < 2; skew++) {
        float *x = aligned_alloc(64, 4 * (COUNT + WIDTH)), *y = aligned_alloc(64, 4 * (COUNT + WIDTH));
        for (int at = 0; at < COUNT; at++) x[skew + at] = at, y[skew + at] = 0;
        int64_t shape[] = {ROWS, WIDTH};
        WootzTensor input = matrix(x + skew, shape), output = matrix(y + skew, shape);
        WootzValue result, arguments[] = {{WOOTZ_TENSOR_POINTER, 0, &input}, {WOOTZ_TENSOR_POINTER, 0, &output}};
        OK(wootz_function_call(mirror, arguments, 2, &result));
        for (int at = 0; at < COUNT; at++) CHECK(y[skew + at] == 2 * (ROWS - 1) * WIDTH + 4 * (at % WIDTH));
        FAILS(wootz_function_call(mirror, arguments, 1, &result), "TypeError", "mirror");
        free(x), free(y);
    }
    wootz_object_release(mirror);
}

static float element(WootzValue tensor, int at) {
    return ((float*)((WootzTensorObject*)tensor.pointer)->tensor.data)[at];
}

static void test_model(const char* path) {
    WootzObject* model = function_of(path, "main");
    float x[5] = {1, 2, 3, 4, 5}, sum[5], product[5];
    int64_t shape[] = {1, 5};
    WootzTensor tensors[] = {matrix(x, shape), matrix(x, shape), matrix(sum, shape), matrix(product, shape)};
    WootzValue result, arguments[4];
    for (int at = 0; at < 4; at++) arguments[at] = wootz_pointer_value(WOOTZ_TENSOR_POINTER, &tensors[at]);
    OK(wootz_function_call(model, arguments, 4, &result));
    CHECK(result.type_index == WOOTZ_NONE && sum[4] == 10 && product[4] == 25);
    OK(wootz_function_call(model, arguments, 2, &result));
    WootzArrayObject* outputs = result.pointer;
    CHECK(outputs->size == 2 && element(outputs->items[0], 2) == 6 && element(outputs->items[1], 2) == 9);
    wootz_release(&result);
    FAILS(wootz_function_call(model, arguments, 3, &result), "TypeError", "\"right\"");
    shape[1] = 4;
    FAILS(wootz_function_call(model, arguments, 2, &result), "ValueError", "input \"left\"");
    arguments[1] = wootz_int_value(1);
    FAILS(wootz_function_call(model, arguments, 2, &result), "TypeError", "input \"right\"");
    wootz_object_release(model);
}

static void test_parameters(const char* path) {
    WootzObject *weight_name = function_of(path, "weight_name"), *weight = function_of(path, "weight");
    WootzValue name, tensor, zero = wootz_int_value(0), absent = {WOOTZ_C_STRING, 0, "absent"};
    OK(wootz_function_call(weight_name, &zero, 1, &name));
    FAILS(wootz_function_call(weight, &absent, 1, &tensor), "KeyError", "absent");
    OK(wootz_function_call(weight, &name, 1, &tensor));
    wootz_object_release(weight_name);
    wootz_object_release(weight);
    CHECK(says(&name, "a long name") && element(tensor, 2) == 2);
    wootz_release(&name);
    wootz_release(&tensor);
}

int main(int count, char** paths) {
    CHECK(count == 5);
    test_functions();
    test_classic_functions();
    test_registry();
    test_extension(paths[1]);
    test_kernel(paths[2]);
    test_model(paths[3]);
    test_parameters(paths[4]);
    return 0;
}
