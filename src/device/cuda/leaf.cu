// X U = B for a narrow triangle, by substitution: no inverse, so no loss on an ill-conditioned
// tile.
//
// With U = D V and V unit triangular, solve Y V = B, and then X = Y D^-1. A warp keeps a few rows
// in registers, one column to a lane, and passes each finished column around by shuffle.
#include "device/cuda/scalar.cuh"

using namespace mla;

namespace {

constexpr int warps = 8, threads = warps * warp_size;

// These keep V within 64 KiB, which every GPU can give a block, and the rows within 32 registers.
template <class T> constexpr int width = sizeof(T) == 4 ? 128 : sizeof(T) == 8 ? 64 : 32;
constexpr int rows_per_warp = 8;
template <class T> constexpr int shared_bytes = width<T> * width<T> * sizeof(T);

// Rows of V are rotated by their number, so that rows and columns are both free of bank conflicts.
template <class T> __device__ T &entry(T *v, int i, int j) {
  return v[i * width<T> + ((i + j) & (width<T> - 1))];
}

// U's strict upper triangle, with zeros elsewhere.
template <class T> __device__ void load_triangle(Matrix<T> u, bool conjugate, T *v) {
#pragma unroll 8
  for (int index = static_cast<int>(threadIdx.x); index < width<T> * width<T>; index += threads) {
    const int slow = index / width<T>, fast = index % width<T>;
    const int i = u.col_step == 1 ? slow : fast, j = u.col_step == 1 ? fast : slow;
    entry(v, i, j) = i < j && j < u.cols ? conjugate_if(conjugate, u(i, j)) : T{};
  }
  __syncthreads();
}

template <class T, int groups>
__device__ void divide_rows(T *v, const Real<T> (&diagonal)[groups]) {
  const int lane = static_cast<int>(threadIdx.x % warp_size);
  const int warp = static_cast<int>(threadIdx.x / warp_size);
#pragma unroll
  for (int g = 0; g < groups; g++) {
#pragma unroll
    for (int k = warp; k < warp_size; k += warps) {
      const Real<T> pivot = from_lane(diagonal[g], k);
#pragma unroll
      for (int h = g; h < groups; h++) {
        T &value = entry(v, g * warp_size + k, h * warp_size + lane);
        if (h > g || lane > k)
          value = value / pivot;
      }
    }
  }
  __syncthreads();
}

template <class T>
__global__ void __launch_bounds__(threads)
    solve_leaf(Matrix<T> u, bool conjugate, bool unit, Matrix<T> b) {
  extern __shared__ __align__(16) char memory[];
  T *v = reinterpret_cast<T *>(memory);
  constexpr int groups = width<T> / warp_size;
  const int lane = static_cast<int>(threadIdx.x % warp_size);
  const int warp = static_cast<int>(threadIdx.x / warp_size);
  const int64_t top = (static_cast<int64_t>(blockIdx.x) * warps + warp) * rows_per_warp;

  T y[rows_per_warp][groups];
  Real<T> diagonal[groups];
#pragma unroll
  for (int g = 0; g < groups; g++) {
    const int j = g * warp_size + lane;
    diagonal[g] = j < b.cols && !unit ? real_part(u(j, j)) : 1;
#pragma unroll
    for (int r = 0; r < rows_per_warp; r++)
      y[r][g] = top + r < b.rows && j < b.cols ? b(top + r, j) : T{};
  }
  load_triangle(u, conjugate, v);
  if (!unit)
    divide_rows(v, diagonal);

#pragma unroll
  for (int g = 0; g < groups; g++) {
#pragma unroll 4
    for (int k = 0; k < warp_size; k++) {
      T row[groups];
#pragma unroll
      for (int h = g; h < groups; h++)
        row[h] = entry(v, g * warp_size + k, h * warp_size + lane);
#pragma unroll
      for (int r = 0; r < rows_per_warp; r++) {
        const T finished = from_lane(y[r][g], k);
#pragma unroll
        for (int h = g; h < groups; h++)
          y[r][h] = subtract_product(y[r][h], finished, row[h]);
      }
    }
  }

#pragma unroll
  for (int g = 0; g < groups; g++) {
    const int j = g * warp_size + lane;
#pragma unroll
    for (int r = 0; r < rows_per_warp; r++) {
      if (top + r < b.rows && j < b.cols)
        b(top + r, j) = y[r][g] / diagonal[g];
    }
  }
}

} // namespace

void mla_leaf_load() {
  for_each_type([](auto zero) {
    using T = decltype(zero);
    load_kernel(solve_leaf<T>, shared_bytes<T>);
  });
}

int64_t mla_leaf_width(meshla_type type) {
  int64_t result = 0;
  with_type(type, [&](auto zero) { result = width<decltype(zero)>; });
  return result;
}

void mla_launch_leaf(cudaStream_t stream, mla_view u, bool unit, mla_view b) {
  const unsigned blocks = blocks_for(b.rows, int64_t{warps} * rows_per_warp);
  with_type(b.type, [&](auto zero) {
    using T = decltype(zero);
    solve_leaf<T><<<blocks, threads, shared_bytes<T>, stream>>>(Matrix<T>(u), u.conjugated, unit,
                                                                Matrix<T>(b));
  });
}
