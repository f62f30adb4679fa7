/* A plain C library for tvm-ffi, with a classic function too. It links to nothing: its host supplies the imports. */
#include "wootz.h"

void TVMFFIErrorSetRaisedFromCStr(const char* kind, const char* message);
int TVMFFIFunctionCall(WootzObject* function, const WootzValue* arguments, int32_t count, WootzValue* result);
int TVMFFIObjectIncRef(WootzObject* object);
int TVMFFIObjectDecRef(WootzObject* object);
int TVMFFIStringFromByteArray(const WootzText* text, WootzValue* result);

#ifndef ADDEND
#define ADDEND 1
#endif
#define PACKED(name) int __tvm_ffi_##name(void* handle, const WootzValue* arguments, int32_t count, WootzValue* result)

PACKED(increment) {
    if (handle != NULL || count != 1 || arguments[0].type_index != WOOTZ_INT_VALUE) {
        TVMFFIErrorSetRaisedFromCStr("TypeError", "increment takes one int");
        return -1;
    }
    *result = wootz_int_value(wootz_int_of(arguments[0]) + ADDEND);
    return 0;
}

/* Calls its first argument on the others. */
PACKED(apply) {
    TVMFFIObjectIncRef(arguments[0].pointer);
    int status = TVMFFIFunctionCall(arguments[0].pointer, arguments + 1, count - 1, result);
    TVMFFIObjectDecRef(arguments[0].pointer);
    return status;
}

PACKED(greeting) { return TVMFFIStringFromByteArray(&(WootzText){"hello from C", 12}, result); }

PACKED(fail_silently) { return 7; }

int classic_negate(const WootzClassicValue* values, const int* codes, int count, WootzClassicValue* result,
                   int* result_code, void* resource) {
    if (count != 1 || codes[0] != 2) return -1;
    result->v_float64 = -values[0].v_float64;
    *result_code = 2;
    return 0;
}
