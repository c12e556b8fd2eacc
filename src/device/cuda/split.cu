// Packs the factors of a product into the format of split.cuh.
#include "device/cuda/split.cuh"

#include <cuda_fp16.h>

using namespace mla;

namespace {

constexpr int warps = 8;

// The largest entry of a row lands in [2^14, 2^15).
constexpr int top_exponent = 14, lowest_exponent = -100, exponent_bias = 127, mantissa_bits = 23;

struct Factor {
  Matrix<float> source; // in entries, not in real numbers
  Packed packed;
  bool conjugate;
};

// The pair of real numbers that starts at 2 k in the row.
template <bool complex> __device__ float2 load_pair(const Factor &f, int64_t row, int64_t k) {
  if (complex) {
    if (k >= f.source.cols)
      return {0, 0};
    const auto *entries = reinterpret_cast<const float2 *>(f.source.data);
    const float2 z = __ldg(entries + row * f.source.row_step + k * f.source.col_step);
    return {z.x, f.conjugate ? -z.y : z.y};
  }
  return {2 * k < f.source.cols ? __ldg(&f.source(row, 2 * k)) : 0,
          2 * k + 1 < f.source.cols ? __ldg(&f.source(row, 2 * k + 1)) : 0};
}

__device__ void store_pair(const Packed &packed, int64_t row, int depth_block, int lane, float2 x) {
  const __half2 high = __float22half2_rn(x);
  const float2 rounded = __half22float2(high);
  char *at = packed.block(row / block_rows, depth_block) +
             swizzled(static_cast<int>(row % block_rows), 4 * lane);
  *reinterpret_cast<__half2 *>(at) = high;
  *reinterpret_cast<__half2 *>(at + half_bytes) =
      __floats2half2_rn(x.x - rounded.x, x.y - rounded.y);
}

__device__ float power_of_two(int exponent) {
  return __int_as_float((exponent + exponent_bias) << mantissa_bits);
}

// One warp for each row; the second pass over it comes from the cache.
template <bool complex> __device__ void split_row(const Factor &f, int64_t row, bool doubled) {
  const int lane = static_cast<int>(threadIdx.x % warp_size);
  float largest = 0;
#pragma unroll 8
  for (int d = 0; d < f.packed.depth_blocks; d++) {
    const float2 x = load_pair<complex>(f, row, d * warp_size + lane);
    largest = fmaxf(largest, fmaxf(fabsf(x.x), fabsf(x.y)));
  }
  for (int distance = warp_size / 2; distance > 0; distance /= 2)
    largest = fmaxf(largest, __shfl_xor_sync(whole_warp, largest, distance));
  const int exponent =
      max((__float_as_int(largest) >> mantissa_bits) - exponent_bias, lowest_exponent);
  const float scale = power_of_two(top_exponent - exponent);

  const int64_t first = doubled ? 2 * row : row;
  if (lane < (doubled ? 2 : 1))
    f.packed.scales[first + lane] = power_of_two(exponent - top_exponent);
#pragma unroll 8
  for (int d = 0; d < f.packed.depth_blocks; d++) {
    const float2 x = load_pair<complex>(f, row, d * warp_size + lane);
    store_pair(f.packed, first, d, lane, {x.x * scale, x.y * scale});
    if (doubled)
      store_pair(f.packed, first + 1, d, lane, {-x.y * scale, x.x * scale});
  }
}

template <bool complex> __global__ void split(Factor a, Factor b, int64_t rows) {
  const int64_t row = static_cast<int64_t>(blockIdx.x) * warps + threadIdx.x / warp_size;
  if (row < a.source.rows)
    split_row<complex>(a, row, false);
  else if (row < rows)
    split_row<complex>(b, row - a.source.rows, complex);
}

} // namespace

void mla_split_load() {
  load_kernel(split<false>);
  load_kernel(split<true>);
}

size_t mla_split_bytes(meshla_type type, int64_t a_rows, int64_t b_rows, int64_t depth) {
  if (!mla_is_single(type))
    return 0;
  const int reals = reals_per_entry(type);
  return Packed(nullptr, a_rows, depth * reals).bytes +
         Packed(nullptr, b_rows * reals, depth * reals).bytes;
}

void mla_launch_split(cudaStream_t stream, mla_product product) {
  const Factor a = {Matrix<float>(product.a), packed_a(product), product.a.conjugated};
  const Factor b = {Matrix<float>(product.b), packed_b(product), product.b.conjugated};
  const int64_t rows = product.a.rows + (shares_packing(product) ? 0 : product.b.rows);
  const auto kernel = mla_is_complex(product.a.type) ? split<true> : split<false>;
  kernel<<<blocks_for(rows, warps), warps * warp_size, 0, stream>>>(a, b, rows);
}
