; What support code needs from the architecture. wootz-support's sys.rs and cpu.rs document each function.

declare void @llvm.aarch64.isb(i32)
declare i64 @llvm.aarch64.get.fpcr()
declare void @llvm.aarch64.set.fpcr(i64)
declare i64 @llvm.aarch64.get.fpsr()
declare void @llvm.aarch64.set.fpsr(i64)
declare i64 @syscall(i64, ...)
declare i64 @getauxval(i64)

; `yield` takes no time on a core that runs one thread. A barrier takes about as long as x86's `pause`.
define hidden void @wootz_pause() nounwind {
  call void @llvm.aarch64.isb(i32 15)
  ret void
}

; Its own section lets a freestanding object drop it.
define hidden void @wootz_futex(ptr %word, i32 %operation, i32 %value) nounwind section ".text.wootz_futex" {
  call i64 (i64, ...) @syscall(i64 98, ptr %word, i32 %operation, i32 %value, ptr null)
  ret void
}

; In FPCR, 0 enables no trap and rounds to nearest, and bit 24 flushes both operands and results.
; The mode that is returned has the exception flags of FPSR in its upper half.
define hidden i64 @wootz_enter_float_mode(i32 %flush) nounwind {
  %control = call i64 @llvm.aarch64.get.fpcr()
  %flags = call i64 @llvm.aarch64.get.fpsr()
  %keep = icmp eq i32 %flush, 0
  %mode = select i1 %keep, i64 0, i64 u0x1000000
  call void @llvm.aarch64.set.fpcr(i64 %mode)
  %upper = shl i64 %flags, 32
  %previous = or i64 %upper, %control
  ret i64 %previous
}

define hidden void @wootz_restore_float_mode(i64 %previous) nounwind {
  %control = and i64 %previous, u0xffffffff
  %flags = lshr i64 %previous, 32
  call void @llvm.aarch64.set.fpcr(i64 %control)
  call void @llvm.aarch64.set.fpsr(i64 %flags)
  ret void
}

; The one feature is dotprod, which Linux reports as bit 20 of AT_HWCAP.
define hidden i64 @wootz_cpu_features() nounwind {
  %capabilities = call i64 @getauxval(i64 16)
  %shifted = lshr i64 %capabilities, 20
  %features = and i64 %shifted, 1
  ret i64 %features
}
