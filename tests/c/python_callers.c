/* Packed functions in plain C, which call and are called by Python. See tests/python/test_package_functions.py. */

#include <stdio.h>
#include <tvm/ffi/c_api.h>

static int call(const TVMFFIAny* function, const TVMFFIAny* arguments, int32_t count, TVMFFIAny* result) {
    const TVMFFIFunctionCell* cell = (const TVMFFIFunctionCell*)(function->v_obj + 1);
    return cell->safe_call(function->v_obj, arguments, count, result);
}

/* (kind): fails with that kind, whose name is too long to be inline. */
int __tvm_ffi_fail(void* handle, const TVMFFIAny* arguments, int32_t count, TVMFFIAny* result) {
    TVMFFIErrorSetRaisedFromCStr(((const TVMFFIByteArray*)(arguments[0].v_obj + 1))->data, "from C");
    return -1;
}

/* (function): returns "kind: message" for the error that the function raises. */
int __tvm_ffi_error_of(void* handle, const TVMFFIAny* arguments, int32_t count, TVMFFIAny* result) {
    static char text[256];
    TVMFFIObjectHandle error = NULL;
    if (call(&arguments[0], NULL, 0, result) == 0) return 0;
    TVMFFIErrorMoveFromRaised(&error);
    const TVMFFIErrorCell* cell = (const TVMFFIErrorCell*)((TVMFFIObject*)error + 1);
    snprintf(text, sizeof text, "%.*s: %.*s", (int)cell->kind.size, cell->kind.data, (int)cell->message.size,
             cell->message.data);
    *result = (TVMFFIAny){.type_index = kTVMFFIRawStr, .v_c_str = text};
    return TVMFFIObjectDecRef(error);
}

/* (function, tensor): passes the tensor on as a bare DLTensor pointer. */
int __tvm_ffi_lend(void* handle, const TVMFFIAny* arguments, int32_t count, TVMFFIAny* result) {
    TVMFFIAny lent = {.type_index = kTVMFFIDLTensorPtr, .v_ptr = arguments[1].v_obj + 1};
    return call(&arguments[0], &lent, 1, result);
}
