; Launches a test's own kernel. The input is [kernel, arguments, items, cycles, workspace bytes, scratch bytes].
; The output is [threads, the workspace's address, the weights' address, the input's address].

@wootz_weights = external hidden constant i8
declare hidden ptr @wootz_output(ptr, i64, ptr)
declare hidden ptr @wootz_workspace(ptr, i64, i64)
declare hidden i32 @wootz_launch(ptr, ptr, ptr, i64, i64)
declare hidden i64 @wootz_threads(ptr)

%Plan = type {ptr, ptr, i64, i64, i64, i64}
%Report = type {i64, ptr, ptr, ptr}
@shape = private constant i64 4

define hidden i32 @wootz_graph(ptr %call, ptr %inputs, ptr %symbols) {
entry:
  %input = load ptr, ptr %inputs
  %plan = load %Plan, ptr %input
  %kernel = extractvalue %Plan %plan, 0
  %arguments = extractvalue %Plan %plan, 1
  %items = extractvalue %Plan %plan, 2
  %cycles = extractvalue %Plan %plan, 3
  %bytes = extractvalue %Plan %plan, 4
  %scratch = extractvalue %Plan %plan, 5
  %output = call ptr @wootz_output(ptr %call, i64 0, ptr @shape)
  %no.output = icmp eq ptr %output, null
  br i1 %no.output, label %fail, label %reserve
reserve:
  %workspace = call ptr @wootz_workspace(ptr %call, i64 %bytes, i64 %scratch)
  %no.workspace = icmp eq ptr %workspace, null
  br i1 %no.workspace, label %fail, label %launch
launch:
  %threads = call i64 @wootz_threads(ptr %call)
  %r0 = insertvalue %Report poison, i64 %threads, 0
  %r1 = insertvalue %Report %r0, ptr %workspace, 1
  %r2 = insertvalue %Report %r1, ptr @wootz_weights, 2
  %r3 = insertvalue %Report %r2, ptr %input, 3
  store %Report %r3, ptr %output
  %status = call i32 @wootz_launch(ptr %call, ptr %kernel, ptr %arguments, i64 %items, i64 %cycles)
  ret i32 %status
fail:
  ret i32 -1
}
