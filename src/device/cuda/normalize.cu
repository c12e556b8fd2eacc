// Scales a panel's columns by powers of two. cuSOLVER's geqrf squares entries without LAPACK's
// guards, and its reflectors do not depend on the columns' scales.
#include "device/cuda/scalar.cuh"

using namespace mla;

namespace {

constexpr int threads = 1024, harmless_exponent = 8;

template <class R> __device__ R size_of(R x) {
  return fabs(x);
}
template <class R> __device__ R size_of(Complex<R> x) {
  return fmax(fabs(x.re), fabs(x.im));
}

template <class R> __device__ R shifted(R x, int exponent) {
  return scalbn(x, exponent);
}
template <class R> __device__ Complex<R> shifted(Complex<R> x, int exponent) {
  return {scalbn(x.re, exponent), scalbn(x.im, exponent)};
}

template <class T> __device__ void shift_column(Matrix<T> a, int64_t rows, int exponent) {
  for (int64_t i = threadIdx.x; i < rows && exponent != 0; i += threads)
    a(i, blockIdx.x) = shifted(a(i, blockIdx.x), exponent);
}

// Both have one block for each column.
template <class T>
__global__ void __launch_bounds__(threads) normalize(Matrix<T> a, int *exponents) {
  __shared__ int highest;
  constexpr int none = INT32_MIN;
  if (threadIdx.x == 0)
    highest = none;
  __syncthreads();
  Real<T> largest = 0;
#pragma unroll 4
  for (int64_t i = threadIdx.x; i < a.rows; i += threads)
    largest = fmax(largest, size_of(a(i, blockIdx.x)));
  if (largest > 0 && isfinite(largest))
    atomicMax(&highest, ilogb(largest));
  __syncthreads();
  const int exponent = highest == none || abs(highest) <= harmless_exponent ? 0 : highest;
  if (threadIdx.x == 0)
    exponents[blockIdx.x] = exponent;
  shift_column(a, a.rows, -exponent);
}

template <class T>
__global__ void __launch_bounds__(threads) restore(Matrix<T> a, const int *exponents) {
  shift_column(a, min(a.rows, int64_t{blockIdx.x} + 1), exponents[blockIdx.x]);
}

} // namespace

void mla_normalize_load() {
  for_each_type([](auto zero) {
    load_kernel(normalize<decltype(zero)>);
    load_kernel(restore<decltype(zero)>);
  });
}

void mla_launch_normalize(cudaStream_t stream, mla_view a, int *exponents) {
  with_type(a.type, [&](auto zero) {
    using T = decltype(zero);
    normalize<T><<<blocks_for(a.cols, 1), threads, 0, stream>>>(Matrix<T>(a), exponents);
  });
}

void mla_launch_restore_upper(cudaStream_t stream, mla_view a, const int *exponents) {
  with_type(a.type, [&](auto zero) {
    using T = decltype(zero);
    restore<T><<<blocks_for(a.cols, 1), threads, 0, stream>>>(Matrix<T>(a), exponents);
  });
}
