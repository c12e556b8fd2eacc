// The update on data-centre GPUs other than Hopper, with the mma instruction that all have had
// since Ampere. Each warp multiplies 16 rows, while the next depth block is copied in.
#include "device/cuda/update.cuh"

using namespace mla;

namespace {

constexpr int stages = 2, threads = math_warps * warp_size, shared_bytes = stages * stage_bytes;

#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800

constexpr int chunk_bytes = 16, steps = block_depth / 16;

__device__ void copy_block(uint32_t to, const char *from) {
#pragma unroll
  for (int offset = 0; offset < block_bytes; offset += threads * chunk_bytes) {
    const uint32_t at = offset + threadIdx.x * chunk_bytes;
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to + at), "l"(from + at)
                 : "memory");
  }
}

// Four 8 x 8 pieces of a block, each lane naming one line of one piece.
__device__ uint4 load_pieces(uint32_t block, int row, int chunk) {
  uint4 x;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w)
               : "r"(block + swizzled(row, chunk * chunk_bytes))
               : "memory");
  return x;
}

// D += A B^T for 16 x 8 x 16.
__device__ void multiply(float *d, uint4 a, uint32_t b0, uint32_t b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

__device__ void multiply(float (&d)[8], uint4 a, uint4 b) {
  multiply(d, a, b.x, b.y);
  multiply(d + 4, a, b.z, b.w);
}

__device__ void multiply_stage(float (&sums)[sums_per_thread], uint32_t a, uint32_t b) {
  const int lane = static_cast<int>(threadIdx.x % warp_size);
  const int a_row = static_cast<int>(threadIdx.x / warp_size) * rows_per_warp + lane % 16;
  uint4 a_high[steps], a_low[steps];
#pragma unroll
  for (int k = 0; k < steps; k++) {
    a_high[k] = load_pieces(a, a_row, 2 * k + lane / 16);
    a_low[k] = load_pieces(a + half_bytes, a_row, 2 * k + lane / 16);
  }
#pragma unroll
  for (int col = 0; col < block_cols; col += 16) {
    const int b_row = col + lane / 16 * 8 + lane % 8, b_chunk = lane / 8 % 2;
    float partial[8] = {};
    uint4 b_high[steps];
#pragma unroll
    for (int k = 0; k < steps; k++) {
      b_high[k] = load_pieces(b, b_row, 2 * k + b_chunk);
      multiply(partial, a_low[k], b_high[k]);
      multiply(partial, a_high[k], load_pieces(b + half_bytes, b_row, 2 * k + b_chunk));
    }
#pragma unroll
    for (int k = 0; k < steps; k++)
      multiply(partial, a_high[k], b_high[k]);
#pragma unroll
    for (int t = 0; t < 8; t++)
      sums[col / 2 + t] += partial[t];
  }
}

__global__ void __launch_bounds__(threads, 1) update_mma(const __grid_constant__ Update u) {
  extern __shared__ __align__(128) char memory[];
  const Assignment mine = assignment(u);
  const bool floats = needs_floats(u.findings);
  const auto stage = [&](int d) { return shared_address(memory) + d % stages * stage_bytes; };
  for (int row_block = mine.first_row_block; row_block < mine.end_row_block; row_block++) {
    const auto fetch = [&](int d) {
      copy_block(stage(d), u.a.block(row_block, d));
      copy_block(stage(d) + block_bytes, u.b.block(mine.col_block, d));
    };
    float sums[sums_per_thread] = {};
    fetch(0);
    for (int d = 0; d < u.a.depth_blocks; d++) {
      asm volatile("cp.async.wait_all;" ::: "memory");
      __syncthreads();
      if (d + 1 < u.a.depth_blocks)
        fetch(d + 1);
      if (floats)
        multiply_floats(sums, stage(d), stage(d) + block_bytes);
      else
        multiply_stage(sums, stage(d), stage(d) + block_bytes);
    }
    __syncthreads();
    add_block(u, mine, row_block, floats, sums);
  }
}

#else

__global__ void update_mma(const __grid_constant__ Update /*u*/) {}

#endif

} // namespace

// The cards with less shared memory are also those whose float16 rate is under three times their
// float32 rate.
bool mla::load_mma(const cudaDeviceProp &gpu) {
  cudaFuncAttributes attributes{};
  cudaFuncGetAttributes(&attributes, update_mma);
  if (attributes.ptxVersion < 80 || gpu.sharedMemPerBlockOptin < shared_bytes)
    return false;
  load_kernel(update_mma, shared_bytes);
  return true;
}

void mla::launch_mma(cudaStream_t stream, unsigned thread_blocks, const Update &update) {
  update_mma<<<thread_blocks, threads, shared_bytes, stream>>>(update);
}
