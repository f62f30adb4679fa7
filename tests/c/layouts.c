/* Compiles only if wootz.h and wootz_model.h agree with tvm-ffi's and DLPack's own headers. */
#include <stddef.h>
#include <tvm/ffi/c_api.h>

#include "wootz.h"

#define SAME(ours, theirs) _Static_assert((long)(ours) == (long)(theirs), #ours " is not " #theirs)
#define SAME_FIELD(Ours, ours, Theirs, theirs)            \
    SAME(offsetof(Ours, ours), offsetof(Theirs, theirs)); \
    SAME(sizeof(((Ours*)0)->ours), sizeof(((Theirs*)0)->theirs))
#define TENSOR_FIELD(field) SAME_FIELD(WootzTensor, field, DLTensor, field)

SAME(sizeof(WootzTensor), sizeof(DLTensor));
TENSOR_FIELD(data);
TENSOR_FIELD(device.device_type);
TENSOR_FIELD(device.device_id);
TENSOR_FIELD(ndim);
TENSOR_FIELD(dtype.code);
TENSOR_FIELD(dtype.bits);
TENSOR_FIELD(dtype.lanes);
TENSOR_FIELD(shape);
TENSOR_FIELD(strides);
TENSOR_FIELD(byte_offset);
SAME(WOOTZ_CPU, kDLCPU);
SAME(WOOTZ_INT, kDLInt);
SAME(WOOTZ_UINT, kDLUInt);
SAME(WOOTZ_FLOAT, kDLFloat);
SAME(WOOTZ_BFLOAT, kDLBfloat);
SAME(WOOTZ_BOOL, kDLBool);
SAME(WOOTZ_FLOAT8_E4M3FN, kDLFloat8_e4m3fn);
SAME(WOOTZ_FLOAT8_E4M3FNUZ, kDLFloat8_e4m3fnuz);
SAME(WOOTZ_FLOAT8_E5M2, kDLFloat8_e5m2);
SAME(WOOTZ_FLOAT8_E5M2FNUZ, kDLFloat8_e5m2fnuz);
SAME(WOOTZ_FLOAT8_E8M0, kDLFloat8_e8m0fnu);

SAME(sizeof(WootzValue), sizeof(TVMFFIAny));
SAME_FIELD(WootzValue, type_index, TVMFFIAny, type_index);
SAME_FIELD(WootzValue, small_length, TVMFFIAny, small_str_len);
SAME_FIELD(WootzValue, pointer, TVMFFIAny, v_ptr);
SAME(WOOTZ_NONE, kTVMFFINone);
SAME(WOOTZ_TENSOR_POINTER, kTVMFFIDLTensorPtr);
SAME(WOOTZ_TENSOR_OBJECT, kTVMFFITensor);
SAME(WOOTZ_ARRAY_OBJECT, kTVMFFIArray);

SAME(sizeof(WootzObject), sizeof(TVMFFIObject));
SAME_FIELD(WootzObject, counts, TVMFFIObject, combined_ref_count);
SAME_FIELD(WootzObject, type_index, TVMFFIObject, type_index);
SAME_FIELD(WootzObject, deleter, TVMFFIObject, deleter);
SAME(1, kTVMFFIObjectDeleterFlagBitMaskStrong);
SAME(2, kTVMFFIObjectDeleterFlagBitMaskWeak);

SAME(WOOTZ_C_STRING, kTVMFFIRawStr);
SAME(WOOTZ_INT_VALUE, kTVMFFIInt);
SAME(WOOTZ_BOOL_VALUE, kTVMFFIBool);
SAME(WOOTZ_FLOAT_VALUE, kTVMFFIFloat);
SAME(WOOTZ_HANDLE_VALUE, kTVMFFIOpaquePtr);
SAME(WOOTZ_BYTES_POINTER, kTVMFFIByteArrayPtr);
SAME(WOOTZ_FIRST_OBJECT, kTVMFFIStaticObjectBegin);
SAME(WOOTZ_ERROR_OBJECT, kTVMFFIError);
SAME(WOOTZ_FUNCTION_OBJECT, kTVMFFIFunction);
SAME(WOOTZ_MODULE_OBJECT, kTVMFFIModule);
SAME_FIELD(WootzText, data, TVMFFIByteArray, data);
SAME_FIELD(WootzText, size, TVMFFIByteArray, size);

/* An object's body follows its header. */
SAME(offsetof(WootzError, kind), sizeof(TVMFFIObject) + offsetof(TVMFFIErrorCell, kind));
SAME(offsetof(WootzError, message), sizeof(TVMFFIObject) + offsetof(TVMFFIErrorCell, message));
SAME(offsetof(WootzTensorObject, tensor), sizeof(TVMFFIObject));
SAME(offsetof(WootzArrayObject, items), sizeof(TVMFFIObject));
