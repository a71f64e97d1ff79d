"""Native routines that every kernel shares, so that they are compiled only once."""

ROUTINES = """
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

define void @fold(ptr %sums, i64 %stride, i64 %length) {
entry:
  br label %head
head:
  %i = phi i64 [%stride, %entry], [%next.i, %step]
  %j = phi i64 [0, %entry], [%wrapped, %step]
  %more = icmp slt i64 %i, %length
  br i1 %more, label %step, label %done
step:
  %from = getelementptr double, ptr %sums, i64 %i
  %to = getelementptr double, ptr %sums, i64 %j
  %a = load <4 x double>, ptr %from, align 8
  %b = load <4 x double>, ptr %to, align 8
  %sum = fadd <4 x double> %a, %b
  store <4 x double> %sum, ptr %to, align 8
  %next.i = add i64 %i, 4
  %next.j = add i64 %j, 4
  %inside = icmp slt i64 %next.j, %stride
  %wrapped = select i1 %inside, i64 %next.j, i64 0
  br label %head
done:
  ret void
}

define i64 @copy_draw(i64 %dim, i64 %length, ptr %x, ptr %out, ptr %table) {
  %bytes = shl i64 %dim, 3
  call void @llvm.memcpy.p0.p0.i64(ptr %out, ptr %x, i64 %bytes, i1 false)
  ret i64 0
}

define i64 @each_row(ptr %kernel, i64 %rows, i64 %dim, i64 %written, ptr %x, ptr %out, ptr %values, i64 %depth, ptr %table) {
entry:
  br label %row
row:
  %i = phi i64 [0, %entry], [%next.i, %row]
  %from = phi ptr [%x, %entry], [%next.from, %row]
  %to = phi ptr [%out, %entry], [%next.to, %row]
  %place = mul i64 %i, %depth
  %value = getelementptr double, ptr %values, i64 %place
  %code = call i64 %kernel(i64 %dim, ptr %from, ptr %to, ptr %value, ptr %table)
  %next.from = getelementptr double, ptr %from, i64 %dim
  %next.to = getelementptr double, ptr %to, i64 %written
  %next.i = add i64 %i, 1
  %sound = icmp sge i64 %code, 0
  %inside = icmp slt i64 %next.i, %rows
  %more = and i1 %sound, %inside
  br i1 %more, label %row, label %done
done:
  ret i64 %code
}
"""  # noqa: E501
