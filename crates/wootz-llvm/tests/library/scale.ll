; y[i, j] = x[i, j] * w[ids[i]], and twice = ids followed by ids. It writes each row of y backwards, and ids last,
; so that an output which overlaps an input goes wrong unless it is staged.

@wootz_weights = external hidden constant i8
declare hidden ptr @wootz_output(ptr, i64, ptr)
declare hidden i32 @wootz_launch(ptr, ptr, ptr, i64, i64)
declare hidden void @wootz_fail(ptr, i64, ptr)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

define hidden void @scale_rows(ptr %arguments, i64 %begin, i64 %end, ptr %scratch) {
entry:
  %values = alloca [2 x i64]
  %all = load {ptr, ptr, ptr, ptr}, ptr %arguments
  %call = extractvalue {ptr, ptr, ptr, ptr} %all, 0
  %x = extractvalue {ptr, ptr, ptr, ptr} %all, 1
  %ids = extractvalue {ptr, ptr, ptr, ptr} %all, 2
  %y = extractvalue {ptr, ptr, ptr, ptr} %all, 3
  br label %row
row:
  %i = phi i64 [%begin, %entry], [%next, %row.done]
  %id.at = getelementptr i64, ptr %ids, i64 %i
  %id = load i64, ptr %id.at
  %known = icmp ult i64 %id, 2
  br i1 %known, label %column, label %fail
column:
  %left = phi i64 [3, %row], [%j, %column]
  %j = sub i64 %left, 1
  %w.at = getelementptr float, ptr @wootz_weights, i64 %id
  %x.at = getelementptr [3 x float], ptr %x, i64 %i, i64 %j
  %y.at = getelementptr [3 x float], ptr %y, i64 %i, i64 %j
  %w.value = load float, ptr %w.at
  %x.value = load float, ptr %x.at
  %product = fmul float %x.value, %w.value
  store float %product, ptr %y.at
  %last = icmp eq i64 %j, 0
  br i1 %last, label %row.done, label %column
row.done:
  %next = add i64 %i, 1
  %more = icmp slt i64 %next, %end
  br i1 %more, label %row, label %done
fail:
  %pair = insertvalue [2 x i64] [i64 0, i64 2], i64 %id, 0
  store [2 x i64] %pair, ptr %values
  call void @wootz_fail(ptr %call, i64 0, ptr %values)
  ret void
done:
  ret void
}

define hidden i32 @wootz_graph(ptr %call, ptr %inputs, ptr %symbols) {
entry:
  %shape = alloca [2 x i64]
  %arguments = alloca {ptr, ptr, ptr, ptr}
  %n = load i64, ptr %symbols
  %both = load [2 x ptr], ptr %inputs
  %x = extractvalue [2 x ptr] %both, 0
  %ids = extractvalue [2 x ptr] %both, 1
  %y.shape = insertvalue [2 x i64] [i64 0, i64 3], i64 %n, 0
  store [2 x i64] %y.shape, ptr %shape
  %y = call ptr @wootz_output(ptr %call, i64 0, ptr %shape)
  %no.y = icmp eq ptr %y, null
  br i1 %no.y, label %fail, label %second
second:
  %two.n = mul i64 %n, 2
  store i64 %two.n, ptr %shape
  %twice = call ptr @wootz_output(ptr %call, i64 1, ptr %shape)
  %no.twice = icmp eq ptr %twice, null
  br i1 %no.twice, label %fail, label %launch
launch:
  %a0 = insertvalue {ptr, ptr, ptr, ptr} poison, ptr %call, 0
  %a1 = insertvalue {ptr, ptr, ptr, ptr} %a0, ptr %x, 1
  %a2 = insertvalue {ptr, ptr, ptr, ptr} %a1, ptr %ids, 2
  %a3 = insertvalue {ptr, ptr, ptr, ptr} %a2, ptr %y, 3
  store {ptr, ptr, ptr, ptr} %a3, ptr %arguments
  %cycles = mul i64 %n, 100
  %status = call i32 @wootz_launch(ptr %call, ptr @scale_rows, ptr %arguments, i64 %n, i64 %cycles)
  %failed = icmp ne i32 %status, 0
  br i1 %failed, label %fail, label %copy
copy:
  %bytes = mul i64 %n, 8
  %back = getelementptr i64, ptr %twice, i64 %n
  call void @llvm.memcpy.p0.p0.i64(ptr %twice, ptr %ids, i64 %bytes, i1 false)
  call void @llvm.memcpy.p0.p0.i64(ptr %back, ptr %ids, i64 %bytes, i1 false)
  ret i32 0
fail:
  ret i32 -1
}
