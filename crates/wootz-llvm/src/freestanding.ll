; What support code takes from libc, for an object that has none. All of it ends up local.

declare void @llvm.trap()

; Only a bug of ours comes here.
define hidden void @abort() noreturn nounwind {
  call void @llvm.trap()
  unreachable
}

; With no system to ask, an AArch64 CPU is taken to have what the slowest version needs, and no more.
; This undoes what aarch64.ll does with AT_HWCAP.
@wootz_least_features = external hidden constant i64
define hidden i64 @getauxval(i64 %kind) nounwind {
  %features = load i64, ptr @wootz_least_features
  %capabilities = shl i64 %features, 20
  ret i64 %capabilities
}

define hidden i64 @strlen(ptr %text) nounwind {
entry:
  br label %next
next:
  %length = phi i64 [0, %entry], [%longer, %next]
  %place = getelementptr i8, ptr %text, i64 %length
  %byte = load i8, ptr %place
  %longer = add i64 %length, 1
  %ends = icmp eq i8 %byte, 0
  br i1 %ends, label %done, label %next
done:
  ret i64 %length
}

define hidden i32 @bcmp(ptr %left, ptr %right, i64 %length) nounwind {
entry:
  br label %test
test:
  %index = phi i64 [0, %entry], [%following, %compare]
  %ends = icmp eq i64 %index, %length
  br i1 %ends, label %done, label %compare
compare:
  %left_place = getelementptr i8, ptr %left, i64 %index
  %right_place = getelementptr i8, ptr %right, i64 %index
  %left_byte = load i8, ptr %left_place
  %right_byte = load i8, ptr %right_place
  %following = add i64 %index, 1
  %same = icmp eq i8 %left_byte, %right_byte
  br i1 %same, label %test, label %done
done:
  %result = phi i32 [0, %test], [1, %compare]
  ret i32 %result
}
