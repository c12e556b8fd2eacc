// The tiles of a modular update that did not pass the survey, in float64's own arithmetic. cuBLAS
// cannot serve, since only the GPU knows which tiles they are.
//
// A complex product is a real one: A is read as (re, im) pairs, and each row of B becomes the two
// rows (re, im) and (-im, re). Columns and depths count real numbers.
#include "device/cuda/modular_update.cuh"

using namespace mla;
using namespace mla::modular;

namespace {

constexpr int side = 128, warp_rows = 64, warp_cols = 32, warps_across = side / warp_cols;
constexpr int threads = side / warp_rows * warps_across * warp_size;
// The padding puts a fragment's entries in different banks.
constexpr int depth_step = 16, line = depth_step + 4, stages = 2;

// As a rule no tile fails, and then each thread block only costs time.
constexpr int most_blocks = 2048;

using Stage = double[2][side][line];
constexpr int shared_bytes = stages * sizeof(Stage);

#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800

constexpr int down = warp_rows / fragment_rows, across = warp_cols / fragment_cols;

// D += A B^T, for a fragment and a depth of 4.
__device__ void multiply(double (&d)[4], double a0, double a1, double b) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 "
      "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+d"(d[0]), "+d"(d[1]), "+d"(d[2]), "+d"(d[3])
      : "d"(a0), "d"(a1), "d"(b));
#else
  asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%4}, {%6}, {%0, %1};\n"
      "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%2, %3}, {%5}, {%6}, {%2, %3};"
      : "+d"(d[0]), "+d"(d[1]), "+d"(d[2]), "+d"(d[3])
      : "d"(a0), "d"(a1), "d"(b));
#endif
}

// A thread's part in copying one factor: one depth, in every sixteenth line.
struct Source {
  static constexpr int lines_at_once = threads / depth_step;
  const double *from;
  int64_t line_step, stage_step;
  int first_line, k, lines;

  __device__ Source(const Product &p, int factor, int first) {
    const Factor &f = p.of[factor];
    const int thread = static_cast<int>(threadIdx.x), doubled = factor & p.complex;
    const bool along = f.col_step == 1 << p.complex;
    first_line = along ? thread / depth_step : thread / 128 * 8 + thread % 32 / 4;
    k = along ? thread % depth_step : thread / 32 % 4 * 4 + thread % 4;
    from = f.data + ((first + first_line) >> doubled) * f.row_step + (k >> p.complex) * f.col_step +
           ((k ^ (first_line & doubled)) & p.complex);
    line_step = (lines_at_once >> doubled) * f.row_step;
    stage_step = (depth_step >> p.complex) * f.col_step;
    lines = static_cast<int>(f.rows << doubled) - first;
  }

  // Zeros beyond the matrix.
  __device__ void fetch(double (&to)[side][line], int depth_left) {
#pragma unroll
    for (int i = 0; i < side / lines_at_once; i++) {
      const int r = first_line + i * lines_at_once;
      if (r < lines && k < depth_left)
        asm volatile("cp.async.ca.shared.global [%0], [%1], 8;" ::"r"(shared_address(&to[r][k])),
                     "l"(from + i * line_step)
                     : "memory");
      else
        to[r][k] = 0;
    }
    from += stage_step;
  }
};

// The sign bit for this lane's entries of B, with that of A's conjugation.
__device__ int sign_for(const Product &p, int depth, int col) {
  const bool imaginary_a = depth & 1, imaginary_c = col & 1;
  const bool negative = (imaginary_c && !imaginary_a) ^ (p.of[0].conjugated && imaginary_a) ^
                        (p.of[1].conjugated && imaginary_a != imaginary_c);
  return p.complex && negative ? INT32_MIN : 0;
}

__global__ void __launch_bounds__(threads, 1)
    update_native(const __grid_constant__ Update u, const Strip strip) {
  extern __shared__ __align__(128) char memory[];
  if (!u.p.choice->any_native)
    return;
  auto *ring = reinterpret_cast<Stage *>(memory);
  const int complex = u.p.complex, depth = u.p.depth << complex;
  const int warp = static_cast<int>(threadIdx.x / warp_size);
  const int g = static_cast<int>(threadIdx.x % warp_size / 4),
            t = static_cast<int>(threadIdx.x % 4);
  const int r = warp / warps_across * warp_rows + g, c = warp % warps_across * warp_cols;
  const int sign = sign_for(u.p, t, g);
  const int left = ((strip.col << complex) / side + static_cast<int>(blockIdx.x)) * side;
  for (int top = (strip.row / side + static_cast<int>(blockIdx.y)) * side; top < u.rows;
       top += static_cast<int>(gridDim.y) * side) {
    if (u.p.passes(top / tile, (left >> complex) / tile) ||
        (strip.triangular && (left >> complex) - strip.col >= top + side - strip.row))
      continue;
    Source a(u.p, 0, top), b(u.p, 1, left);
    double sums[down][across][4] = {};
    __syncthreads();
    a.fetch(ring[0][0], depth);
    b.fetch(ring[0][1], depth);
    for (int step = 0, done = 0; done < depth; step ^= 1) {
      await_copies();
      done += depth_step;
#pragma unroll
      for (int k = 0; k < depth_step; k += 4) {
        // Two warps share a tensor core, and one multiplies while the other starts its copies.
        if (done < depth && k == warp / warps_across * 4) {
          a.fetch(ring[step ^ 1][0], depth - done);
          b.fetch(ring[step ^ 1][1], depth - done);
        }
        double right[across];
#pragma unroll
        for (int j = 0; j < across; j++) {
          const double x = ring[step][1][c + j * fragment_cols + g][k + t];
          right[j] = __hiloint2double(__double2hiint(x) ^ sign, __double2loint(x));
        }
#pragma unroll
        for (int i = 0; i < down; i++) {
          const double upper = ring[step][0][r + i * fragment_rows][k + t];
          const double lower = ring[step][0][r + i * fragment_rows + 8][k + t];
#pragma unroll
          for (int j = 0; j < across; j++)
            multiply(sums[i][j], upper, lower, right[j]);
        }
      }
    }
#pragma unroll
    for (int e = 0; e < down * across * 4; e++) {
      const int i = e / 4 / across, j = e / 4 % across;
      const int row = top + r + i * fragment_rows + e / 2 % 2 * 8;
      const int col = left + c + j * fragment_cols + 2 * t + e % 2;
      // Each entry gets one term, so the order cannot matter. The L2 cache adds it, so nothing
      // waits.
      if (u.has(strip, row, col >> complex))
        atomicAdd(u.c + row * u.row_step + (col >> complex) * u.col_step + (col & complex),
                  u.alpha * sums[i][j][e % 4]);
    }
  }
}

#else

__global__ void update_native(const __grid_constant__ Update /*u*/, const Strip /*strip*/) {}

#endif

} // namespace

void modular::load_native() {
  load_kernel(update_native, shared_bytes);
}

void modular::launch_native(cudaStream_t stream, const Update &u, Strip strip) {
  const int complex = u.p.complex;
  const int64_t across = blocks_for(strip.end_col << complex, side) - (strip.col << complex) / side;
  const int64_t down = blocks_for(u.rows, side) - strip.row / side;
  const dim3 blocks(across, mla_min(down, mla_ceil_div(most_blocks, across)));
  update_native<<<blocks, threads, shared_bytes, stream>>>(u, strip);
}
