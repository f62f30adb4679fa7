; Finds linked weights, for C and for tvm-ffi. wootz_model.h declares the functions.
; It needs LLVM 15 or newer, and a little-endian 64-bit target.
;
; @wootz_weight_table is a count, that many entries in the order of their names, and what they refer to.

; Name's place, name's length, bytes, packed, data's place, place of the shape and then the strides, rank and type.
%entry = type { i64, i64, i64, i64, i64, i64, i64 }
%table = type { i64, [0 x %entry] }
; Data, device, rank and type, shape, strides, byte offset.
%tensor = type { ptr, i64, i64, ptr, ptr, i64 }
%weight = type { ptr, i64, i64, i64, %tensor }
%text = type { ptr, i64 }
; Type index, a short string's length, payload.
%value = type { i32, i32, i64 }
; What tvm-ffi reserves, counts, type index, deleter, and the body: a %tensor or a %text.
%object = type { [2 x i64], i64, i64, ptr, %tensor }

@wootz.type_error = private constant [10 x i8] c"TypeError\00"
@wootz.index_error = private constant [11 x i8] c"IndexError\00"
@wootz.key_error = private constant [9 x i8] c"KeyError\00"
@wootz.memory_error = private constant [12 x i8] c"MemoryError\00"
@wootz.no_argument = private constant [22 x i8] c"expected no arguments\00"
@wootz.one_name = private constant [39 x i8] c"expected one argument: a weight's name\00"
@wootz.one_index = private constant [40 x i8] c"expected one argument: a weight's index\00"
@wootz.no_index = private constant [25 x i8] c"no weight has that index\00"
@wootz.no_name = private constant [20 x i8] c"no weight is named \00"
@wootz.no_memory = private constant [14 x i8] c"out of memory\00"
@wootz.setter = private constant [34 x i8] c"TVMFFIErrorSetRaisedFromCStrParts\00"
@wootz.tvm_ffi = private constant [14 x i8] c"libtvm_ffi.so\00"
@wootz.pinned = internal global i8 0

declare i32 @memcmp(ptr, ptr, i64)
declare ptr @memcpy(ptr, ptr, i64)
declare i64 @strlen(ptr)
declare ptr @calloc(i64, i64)
declare void @free(ptr)
declare i32 @dladdr(ptr, ptr)
declare ptr @dlopen(ptr, i32)
declare ptr @dlsym(ptr, ptr)
declare i32 @dlclose(ptr)

; ---- For C ----

define i32 @wootz_weight_at(i64 %index, ptr %weight) nounwind optsize {
  %status = call i32 @wootz.at(i64 %index, ptr %weight)
  ret i32 %status
}

define i32 @wootz_weight_named(ptr %name, i64 %length, ptr %weight) nounwind optsize {
  %index = call i64 @wootz.search(ptr %name, i64 %length)
  %status = call i32 @wootz.at(i64 %index, ptr %weight)
  ret i32 %status
}

define internal i32 @wootz.at(i64 %index, ptr %weight) nounwind optsize {
  %count = load i64, ptr @wootz_weight_table, align 8
  %exists = icmp ult i64 %index, %count
  br i1 %exists, label %fill, label %absent
fill:
  %place = getelementptr %table, ptr @wootz_weight_table, i64 0, i32 1, i64 %index
  %entry = load %entry, ptr %place, align 8
  %name_place = extractvalue %entry %entry, 0
  %length = extractvalue %entry %entry, 1
  %bytes = extractvalue %entry %entry, 2
  %packed = extractvalue %entry %entry, 3
  %data_place = extractvalue %entry %entry, 4
  %shape_place = extractvalue %entry %entry, 5
  %rank_and_type = extractvalue %entry %entry, 6
  %rank = and i64 %rank_and_type, u0xffffffff
  %name = getelementptr i8, ptr @wootz_weight_table, i64 %name_place
  %data = getelementptr i8, ptr @wootz_weights, i64 %data_place
  %shape = getelementptr i8, ptr @wootz_weight_table, i64 %shape_place
  %strides = getelementptr i64, ptr %shape, i64 %rank
  %w0 = insertvalue %weight zeroinitializer, ptr %name, 0
  %w1 = insertvalue %weight %w0, i64 %length, 1
  %w2 = insertvalue %weight %w1, i64 %bytes, 2
  %w3 = insertvalue %weight %w2, i64 %packed, 3
  %w4 = insertvalue %weight %w3, ptr %data, 4, 0
  %w5 = insertvalue %weight %w4, i64 1, 4, 1 ; The CPU.
  %w6 = insertvalue %weight %w5, i64 %rank_and_type, 4, 2
  %w7 = insertvalue %weight %w6, ptr %shape, 4, 3
  %w8 = insertvalue %weight %w7, ptr %strides, 4, 4
  store %weight %w8, ptr %weight, align 8
  ret i32 0
absent:
  ret i32 -1
}

; The index of a name, or -1.
define internal i64 @wootz.search(ptr %name, i64 %length) nounwind optsize {
start:
  %count = load i64, ptr @wootz_weight_table, align 8
  br label %loop
loop:
  %low = phi i64 [0, %start], [%next_low, %narrow]
  %high = phi i64 [%count, %start], [%next_high, %narrow]
  %any_left = icmp ult i64 %low, %high
  br i1 %any_left, label %compare, label %absent
compare:
  %sum = add i64 %low, %high
  %middle = lshr i64 %sum, 1
  %place = getelementptr %table, ptr @wootz_weight_table, i64 0, i32 1, i64 %middle
  %entry = load %entry, ptr %place, align 8
  %other_place = extractvalue %entry %entry, 0
  %other_length = extractvalue %entry %entry, 1
  %other = getelementptr i8, ptr @wootz_weight_table, i64 %other_place
  %is_shorter = icmp ult i64 %length, %other_length
  %common = select i1 %is_shorter, i64 %length, i64 %other_length
  %by_bytes32 = call i32 @memcmp(ptr %name, ptr %other, i64 %common)
  %by_bytes = sext i32 %by_bytes32 to i64
  %by_length = sub i64 %length, %other_length
  %start_alike = icmp eq i64 %by_bytes, 0
  %order = select i1 %start_alike, i64 %by_length, i64 %by_bytes
  %equal = icmp eq i64 %order, 0
  br i1 %equal, label %found, label %narrow
narrow:
  %before = icmp slt i64 %order, 0
  %after = add i64 %middle, 1
  %next_low = select i1 %before, i64 %low, i64 %after
  %next_high = select i1 %before, i64 %middle, i64 %high
  br label %loop
found:
  ret i64 %middle
absent:
  ret i64 -1
}

; ---- For tvm-ffi. With a section of their own, a linker can drop these and what they need from libc. ----

define i32 @__tvm_ffi_weight_count(ptr %handle, ptr %arguments, i32 %given, ptr %result) nounwind optsize section ".text.wootz_packed" {
  %fits = icmp eq i32 %given, 0
  br i1 %fits, label %answer, label %refuse
answer:
  %count = load i64, ptr @wootz_weight_table, align 8
  %integer = insertvalue %value { i32 1, i32 0, i64 0 }, i64 %count, 2
  store %value %integer, ptr %result, align 8
  ret i32 0
refuse:
  call void @wootz.raise(ptr @wootz.type_error, ptr @wootz.no_argument, ptr null)
  ret i32 -1
}

define i32 @__tvm_ffi_weight_name(ptr %handle, ptr %arguments, i32 %given, ptr %result) nounwind optsize section ".text.wootz_packed" {
  %weight = alloca %weight, align 8
  %fits = icmp eq i32 %given, 1
  br i1 %fits, label %read, label %refuse
read:
  %argument = load %value, ptr %arguments, align 8
  %type = extractvalue %value %argument, 0
  %is_integer = icmp eq i32 %type, 1
  br i1 %is_integer, label %find, label %refuse
find:
  %index = extractvalue %value %argument, 2
  %missing = call i32 @wootz.at(i64 %index, ptr %weight)
  %exists = icmp eq i32 %missing, 0
  br i1 %exists, label %answer, label %absent
answer:
  %status = call i32 @wootz.new_object(i32 65, ptr %weight, i64 16, ptr %result) ; A string.
  ret i32 %status
absent:
  call void @wootz.raise(ptr @wootz.index_error, ptr @wootz.no_index, ptr null)
  ret i32 -1
refuse:
  call void @wootz.raise(ptr @wootz.type_error, ptr @wootz.one_index, ptr null)
  ret i32 -1
}

define i32 @__tvm_ffi_weight(ptr %handle, ptr %arguments, i32 %given, ptr %result) nounwind optsize section ".text.wootz_packed" {
  %weight = alloca %weight, align 8
  %exists = call i1 @wootz.named_by(ptr %arguments, i32 %given, ptr %weight)
  br i1 %exists, label %answer, label %failed
answer:
  %tensor = getelementptr %weight, ptr %weight, i64 0, i32 4
  %status = call i32 @wootz.new_object(i32 70, ptr %tensor, i64 48, ptr %result) ; A tensor.
  ret i32 %status
failed:
  ret i32 -1
}

define i32 @__tvm_ffi_weight_is_packed(ptr %handle, ptr %arguments, i32 %given, ptr %result) nounwind optsize section ".text.wootz_packed" {
  %weight = alloca %weight, align 8
  %exists = call i1 @wootz.named_by(ptr %arguments, i32 %given, ptr %weight)
  br i1 %exists, label %answer, label %failed
answer:
  %place = getelementptr %weight, ptr %weight, i64 0, i32 3
  %packed = load i64, ptr %place, align 8
  %boolean = insertvalue %value { i32 2, i32 0, i64 0 }, i64 %packed, 2
  store %value %boolean, ptr %result, align 8
  ret i32 0
failed:
  ret i32 -1
}

; Finds the weight that the only argument names, or raises an error.
define internal i1 @wootz.named_by(ptr %arguments, i32 %given, ptr %weight) nounwind optsize section ".text.wootz_packed" {
  %fits = icmp eq i32 %given, 1
  br i1 %fits, label %read, label %refuse
read:
  %argument = load %value, ptr %arguments, align 8
  %type = extractvalue %value %argument, 0
  %payload = extractvalue %value %argument, 2
  %pointer = inttoptr i64 %payload to ptr
  switch i32 %type, label %refuse [i32 8, label %c_string  i32 11, label %short_string  i32 65, label %string_object]
c_string:
  %c_length = call i64 @strlen(ptr %pointer)
  br label %find
short_string:
  %short_name = getelementptr %value, ptr %arguments, i64 0, i32 2
  %short_length32 = extractvalue %value %argument, 1
  %short_length = zext i32 %short_length32 to i64
  br label %find
string_object:
  %body = getelementptr i8, ptr %pointer, i64 24
  %text = load %text, ptr %body, align 8
  %object_name = extractvalue %text %text, 0
  %object_length = extractvalue %text %text, 1
  br label %find
find:
  %name = phi ptr [%pointer, %c_string], [%short_name, %short_string], [%object_name, %string_object]
  %length = phi i64 [%c_length, %c_string], [%short_length, %short_string], [%object_length, %string_object]
  %index = call i64 @wootz.search(ptr %name, i64 %length)
  %missing = call i32 @wootz.at(i64 %index, ptr %weight)
  %exists = icmp eq i32 %missing, 0
  br i1 %exists, label %found, label %absent
found:
  ret i1 true
absent:
  %room = add i64 %length, 1
  %copy = call ptr @calloc(i64 %room, i64 1)
  %no_memory = icmp eq ptr %copy, null
  br i1 %no_memory, label %report, label %fill
fill:
  call ptr @memcpy(ptr %copy, ptr %name, i64 %length)
  br label %report
report:
  call void @wootz.raise(ptr @wootz.key_error, ptr @wootz.no_name, ptr %copy)
  call void @free(ptr %copy)
  ret i1 false
refuse:
  call void @wootz.raise(ptr @wootz.type_error, ptr @wootz.one_name, ptr null)
  ret i1 false
}

define internal i32 @wootz.new_object(i32 %type, ptr %body, i64 %bytes, ptr %result) nounwind optsize section ".text.wootz_packed" {
  %object = call ptr @calloc(i64 88, i64 1)
  %no_memory = icmp eq ptr %object, null
  br i1 %no_memory, label %refuse, label %fill
fill:
  %header = getelementptr %object, ptr %object, i64 0, i32 1
  store i64 u0x100000001, ptr %header, align 8 ; One strong and one weak reference.
  %type_place = getelementptr %object, ptr %object, i64 0, i32 2
  store i32 %type, ptr %type_place, align 8
  %deleter_place = getelementptr %object, ptr %object, i64 0, i32 3
  store ptr @wootz.delete, ptr %deleter_place, align 8
  %body_place = getelementptr %object, ptr %object, i64 0, i32 4
  call ptr @memcpy(ptr %body_place, ptr %body, i64 %bytes)
  %address = ptrtoint ptr %header to i64
  %typed = insertvalue %value zeroinitializer, i32 %type, 0
  %value = insertvalue %value %typed, i64 %address, 2
  store %value %value, ptr %result, align 8
  call void @wootz.pin()
  ret i32 0
refuse:
  call void @wootz.raise(ptr @wootz.memory_error, ptr @wootz.no_memory, ptr null)
  ret i32 -1
}

define internal void @wootz.delete(ptr %header, i32 %flags) nounwind optsize section ".text.wootz_packed" {
  %free_flag = and i32 %flags, 2
  %keep = icmp eq i32 %free_flag, 0
  %object = getelementptr i8, ptr %header, i64 -16
  %memory = select i1 %keep, ptr null, ptr %object
  call void @free(ptr %memory)
  ret void
}

; Keeps the library mapped from now on, since an object may outlive `dlclose`.
define internal void @wootz.pin() nounwind optsize section ".text.wootz_packed" {
  %info = alloca [4 x ptr], align 8
  %before = load atomic i8, ptr @wootz.pinned monotonic, align 1
  %is_first = icmp eq i8 %before, 0
  br i1 %is_first, label %locate, label %done
locate:
  %located = call i32 @dladdr(ptr @wootz.pinned, ptr %info)
  %has_file = icmp ne i32 %located, 0
  br i1 %has_file, label %keep, label %done
keep:
  %file = load ptr, ptr %info, align 8
  call ptr @dlopen(ptr %file, i32 u0x1005) ; RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE
  br label %done
done:
  store atomic i8 1, ptr @wootz.pinned monotonic, align 1
  ret void
}

; Stores an error with the host, if that takes tvm-ffi's errors. The second part of the message may be null.
define internal void @wootz.raise(ptr %kind, ptr %first, ptr %second) nounwind optsize section ".text.wootz_packed" {
  %parts = alloca [2 x ptr], align 8
  %second_place = getelementptr ptr, ptr %parts, i64 1
  store ptr %first, ptr %parts, align 8
  store ptr %second, ptr %second_place, align 8
  %visible = call ptr @dlsym(ptr null, ptr @wootz.setter)
  %is_visible = icmp ne ptr %visible, null
  br i1 %is_visible, label %direct, label %search
direct:
  call void %visible(ptr %kind, ptr %parts, i32 2)
  ret void
search:
  %library = call ptr @dlopen(ptr @wootz.tvm_ffi, i32 5) ; RTLD_LAZY | RTLD_NOLOAD
  %is_loaded = icmp ne ptr %library, null
  br i1 %is_loaded, label %ask, label %done
ask:
  %setter = call ptr @dlsym(ptr %library, ptr @wootz.setter)
  %has_setter = icmp ne ptr %setter, null
  br i1 %has_setter, label %indirect, label %close
indirect:
  call void %setter(ptr %kind, ptr %parts, i32 2)
  br label %close
close:
  call i32 @dlclose(ptr %library)
  br label %done
done:
  ret void
}
