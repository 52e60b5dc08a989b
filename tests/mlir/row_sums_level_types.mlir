// The sum of each row of a CSR matrix visits only what is stored. In LLVM 15's syntax.
// REQUIRES: mlir-15
// RUN: mlir-opt-15 %s -sparsification | FileCheck %s

#CSR = #sparse_tensor.encoding<{ dimLevelType = [ "dense", "compressed" ] }>

// CHECK-LABEL: func.func @row_sums
// CHECK-DAG:     sparse_tensor.pointers
// CHECK-DAG:     sparse_tensor.values
// CHECK-NOT:     sparse_tensor.indices
// CHECK:         scf.for
// CHECK:           scf.for
// CHECK:             arith.addi {{.*}} : i64
func.func @row_sums(%matrix: tensor<6x8xi64, #CSR>, %sums: tensor<6xi64>) -> tensor<6xi64> {
  %result = linalg.generic {
      indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>],
      iterator_types = ["parallel", "reduction"]}
      ins(%matrix : tensor<6x8xi64, #CSR>) outs(%sums : tensor<6xi64>) {
    ^element(%value: i64, %sum: i64):
      %next = arith.addi %sum, %value : i64
      linalg.yield %next : i64
  } -> tensor<6xi64>
  return %result : tensor<6xi64>
}
