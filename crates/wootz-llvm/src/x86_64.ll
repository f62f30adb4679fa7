; What support code needs from the architecture. wootz-support's sys.rs documents each function.

declare void @llvm.x86.sse2.pause()
declare void @llvm.x86.sse.stmxcsr(ptr)
declare void @llvm.x86.sse.ldmxcsr(ptr)
declare i64 @syscall(i64, ...)

define hidden void @wootz_pause() nounwind {
  call void @llvm.x86.sse2.pause()
  ret void
}

; Its own section lets a freestanding object drop it.
define hidden void @wootz_futex(ptr %word, i32 %operation, i32 %value) nounwind section ".text.wootz_futex" {
  call i64 (i64, ...) @syscall(i64 202, ptr %word, i32 %operation, i32 %value, ptr null)
  ret void
}

; In MXCSR, 0x1f80 masks every trap and rounds to nearest. 0x8040 adds flush-to-zero and denormals-are-zero.
define hidden i64 @wootz_enter_float_mode(i32 %flush) nounwind {
  %slot = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %slot)
  %previous = load i32, ptr %slot
  %keep = icmp eq i32 %flush, 0
  %mode = select i1 %keep, i32 u0x1f80, i32 u0x9fc0
  store i32 %mode, ptr %slot
  call void @llvm.x86.sse.ldmxcsr(ptr %slot)
  %result = zext i32 %previous to i64
  ret i64 %result
}

define hidden void @wootz_restore_float_mode(i64 %previous) nounwind {
  %slot = alloca i32
  %mode = trunc i64 %previous to i32
  store i32 %mode, ptr %slot
  call void @llvm.x86.sse.ldmxcsr(ptr %slot)
  ret void
}
