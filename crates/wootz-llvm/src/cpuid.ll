; What versions.rs reads an x86-64 CPU's features with.

define internal <4 x i32> @leaf(i32 %leaf, i32 %subleaf) nounwind {
  %all = call {i32, i32, i32, i32} asm "cpuid", "={ax},={bx},={cx},={dx},0,2"(i32 %leaf, i32 %subleaf)
  %eax = extractvalue {i32, i32, i32, i32} %all, 0
  %ebx = extractvalue {i32, i32, i32, i32} %all, 1
  %ecx = extractvalue {i32, i32, i32, i32} %all, 2
  %one = insertelement <4 x i32> zeroinitializer, i32 %eax, i32 0
  %two = insertelement <4 x i32> %one, i32 %ebx, i32 1
  %three = insertelement <4 x i32> %two, i32 %ecx, i32 2
  ret <4 x i32> %three
}

; EAX, EBX or ECX of a leaf, or 0. Asked for a leaf beyond its last, an Intel CPU would answer with another.
define internal i32 @cpuid(i32 %leaf, i32 %subleaf, i32 %register) nounwind {
  %range = and i32 %leaf, u0x80000000
  %first = call <4 x i32> @leaf(i32 %range, i32 0)
  %last = extractelement <4 x i32> %first, i32 0
  %exists = icmp ule i32 %leaf, %last
  %words = call <4 x i32> @leaf(i32 %leaf, i32 %subleaf)
  %word = extractelement <4 x i32> %words, i32 %register
  %result = select i1 %exists, i32 %word, i32 0
  ret i32 %result
}

; XCR0, or 0 if the system has not enabled the instruction that reads it.
define internal i32 @saved_registers() nounwind {
  %basic = call <4 x i32> @leaf(i32 1, i32 0)
  %ecx = extractelement <4 x i32> %basic, i32 2
  %osxsave = and i32 %ecx, u0x08000000
  %disabled = icmp eq i32 %osxsave, 0
  br i1 %disabled, label %none, label %read
read:
  %halves = call {i32, i32} asm sideeffect "xgetbv", "={ax},={dx},{cx}"(i32 0)
  %low = extractvalue {i32, i32} %halves, 0
  ret i32 %low
none:
  ret i32 0
}

; Sets bit `%number` of `%features` if `%word` has `%bit`, and the system saves the `%needed` registers.
define internal i64 @with_feature(i64 %features, i64 %number, i32 %word, i32 %bit, i32 %saved, i32 %needed) nounwind {
  %shifted = lshr i32 %word, %bit
  %present = trunc i32 %shifted to i1
  %available = and i32 %saved, %needed
  %usable = icmp eq i32 %available, %needed
  %has = and i1 %present, %usable
  %one = zext i1 %has to i64
  %placed = shl i64 %one, %number
  %result = or i64 %features, %placed
  ret i64 %result
}

