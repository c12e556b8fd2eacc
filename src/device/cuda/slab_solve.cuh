// B = L^-1 B for the small unit triangles between two slabs, where only latency counts. A thread
// takes one row of a few columns. Each warp in turn solves its rows by shuffles, and hands them to
// the later ones.
#pragma once

#include "device/cuda/slab.cuh"

namespace mla::slabs {

template <class T> constexpr int solved_by_a_block = sizeof(T) == sizeof(float) ? 8 : 4; // columns

template <class T> struct alignas(16) Unknowns {
  T at[solved_by_a_block<T>];
};

// Both are column-major.
template <class T> __device__ void solve(Unknowns<T> *solved, Matrix<T> l, Matrix<T> b) {
  const int i = static_cast<int>(threadIdx.x), top = from_lane(warp(), 0) * warp_size;
  const int left = static_cast<int>(blockIdx.x) * solved_by_a_block<T>;
  const int cols = i < l.rows ? static_cast<int>(b.cols) - left : 0, end = i < l.rows ? i : 0;
  const auto entry = [&](int j) { return j < end ? l.data[i + j * l.col_step] : T{}; };
  Unknowns<T> x;
#pragma unroll
  for (int c = 0; c < solved_by_a_block<T>; c++)
    x.at[c] = c < cols ? b(i, left + c) : T{};
  T row[warp_size];
#pragma unroll
  for (int j = 0; j < warp_size; j++)
    row[j] = entry(j);

  for (int first = 0; first < static_cast<int>(blockDim.x); first += warp_size) {
    if (first == top) {
#pragma unroll
      for (int j = 0; j < warp_size - 1; j++) {
#pragma unroll
        for (T &mine : x.at) {
          const T known = from_lane(mine, j);
          mine = j < lane() ? subtract_product(mine, row[j], known) : mine;
        }
      }
      solved[i] = x;
    }
    __syncthreads();
    if (first >= top)
      continue;
#pragma unroll
    for (int j = 0; j < warp_size; j++) {
      const Unknowns<T> known = solved[first + j];
#pragma unroll
      for (int c = 0; c < solved_by_a_block<T>; c++)
        x.at[c] = subtract_product(x.at[c], row[j], known.at[c]);
      row[j] = entry(first + warp_size + j);
    }
  }
#pragma unroll
  for (int c = 0; c < solved_by_a_block<T>; c++) {
    if (c < cols)
      b(i, left + c) = x.at[c];
  }
}

} // namespace mla::slabs
