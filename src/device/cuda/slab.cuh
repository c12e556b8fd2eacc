// What the panel kernels share. They factor a few columns, of which each thread block keeps a slab
// of rows in its registers, and all blocks run at once.
//
// Registers cannot be indexed, so each step moves the columns to the left, and the first is always
// the one to be eliminated.
#pragma once

#include "device/cuda/panels.h"
#include "device/cuda/scalar.cuh"

#include <cstring>

namespace mla::slabs {

constexpr int threads = 256, warps = threads / warp_size;
constexpr int rows_per_thread = MLA_SLAB_ROWS / threads;
template <class T> constexpr int width = MLA_SLAB_BYTES / sizeof(T);

template <class T> struct alignas(16) Row {
  T at[width<T>];
};
template <class T> using Slab = Row<T>[rows_per_thread];

__device__ inline int lane() {
  return static_cast<int>(threadIdx.x % warp_size);
}

__device__ inline int warp() {
  return static_cast<int>(threadIdx.x / warp_size);
}

__device__ inline int row_of(int r) {
  return static_cast<int>(blockIdx.x * MLA_SLAB_ROWS + threadIdx.x) + r * threads;
}

// Where a thread's rows stand in a matrix.
struct Positions {
  int at[rows_per_thread];

  __device__ Positions() {
#pragma unroll
    for (int r = 0; r < rows_per_thread; r++)
      at[r] = row_of(r);
  }
};

// Calls visit(register, entry) for the slab's columns [begin, end), the first of which is column
// `col` of a column-major A.
template <class T, class Visit>
__device__ void for_each_entry(Slab<T> &slab, int begin, int end, Matrix<T> a, int col,
                               const Positions &positions, Visit visit) {
#pragma unroll
  for (int r = 0; r < rows_per_thread; r++) {
    if (row_of(r) >= a.rows)
      continue;
    T *entry = a.data + positions.at[r] + (col - begin) * a.col_step;
#pragma unroll
    for (int c = 0; c < width<T>; c++, entry += a.col_step) {
      if (begin <= c && c < end)
        visit(slab[r].at[c], *entry);
    }
  }
}

template <class T> __device__ void load(Slab<T> &slab, Matrix<T> a, int first, int count) {
  for_each_entry(slab, 0, count, a, first, {}, [](T &mine, T &entry) { mine = entry; });
}

// Of columns that have come back as the last.
template <class T>
__device__ void store(Slab<T> &slab, Matrix<T> a, int first, int count, const Positions &to = {}) {
  for_each_entry(slab, width<T> - count, width<T>, a, first, to,
                 [](T &mine, T &entry) { entry = mine; });
}

// Subtracts weights times `other` from each row, and moves all columns one place to the left.
template <class T>
__device__ void shift(Slab<T> &slab, const T (&weights)[rows_per_thread], const Row<T> &other,
                      const T (&last)[rows_per_thread]) {
#pragma unroll
  for (int r = 0; r < rows_per_thread; r++) {
#pragma unroll
    for (int c = 1; c < width<T>; c++)
      slab[r].at[c - 1] = subtract_product(slab[r].at[c], weights[r], other.at[c]);
    slab[r].at[width<T> - 1] = last[r];
  }
}

// Blocks trade one message for each column. Every word of it travels with the column's number, so a
// reader needs no fence and no barrier, and waits only for the words themselves. A block can be at
// most one column ahead of another, so two sets of boxes suffice.
struct Mailbox {
  using Word = unsigned long long;
  static constexpr size_t payload_bytes = sizeof(uint32_t),
                          words_in_a_set = MLA_MAILBOX_BYTES / sizeof(Word) / 2;
  template <class T> static constexpr int words = sizeof(T) / payload_bytes;

  Word *sets;
  uint32_t tag;

  __device__ Word *set() const {
    return sets + tag % 2 * words_in_a_set;
  }

  // As entry `index` of a list of such.
  template <class T> __device__ void send(int index, T x) const {
    uint32_t bits[words<T>];
    memcpy(bits, &x, sizeof x);
#pragma unroll
    for (int w = 0; w < words<T>; w++)
      asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" ::"l"(set() + index * words<T> + w),
                   "l"(Word{tag} << 32 | bits[w]));
  }

  // Words go two at a time, all loads in flight together, in as few turns as cover them.
  template <int Turns, int MostTurns> __device__ void await(uint2 *pairs, int count) const {
    if constexpr (Turns < MostTurns) {
      if (count > Turns * threads)
        return await<Turns + 1, MostTurns>(pairs, count);
    }
    const int me = static_cast<int>(threadIdx.x);
    if (me >= count)
      return;
    Word mine[Turns][2];
    for (bool whole = false; !whole;) {
#pragma unroll
      for (int t = 0; t < Turns; t++)
        asm volatile(
            "ld.relaxed.gpu.global.v2.u64 {%0, %1}, [%2];"
            : "=l"(mine[t][0]), "=l"(mine[t][1])
            : "l"(reinterpret_cast<ulonglong2 *>(set()) + min(me + t * threads, count - 1)));
      whole = true;
#pragma unroll
      for (const auto &pair : mine)
        whole &= (pair[0] >> 32 == tag) & (pair[1] >> 32 == tag);
    }
#pragma unroll
    for (int t = 0; t < Turns; t++) {
      if (me + t * threads < count)
        pairs[me + t * threads] = {static_cast<uint32_t>(mine[t][0]),
                                   static_cast<uint32_t>(mine[t][1])};
    }
  }

  // Collective over the thread block.
  template <class T, int Most> __device__ void receive(T (&list)[Most], int count) const {
    static_assert(Most * words<T> <= words_in_a_set && alignof(T) % sizeof(uint2) == 0);
    constexpr int pairs = words<T> / 2;
    await<1, (Most * pairs - 1) / threads + 1>(reinterpret_cast<uint2 *>(list), count * pairs);
    __syncthreads();
  }
};

template <class R> __device__ R imaginary_part(R /*x*/) {
  return 0;
}
template <class R> __device__ R imaginary_part(Complex<R> x) {
  return x.im;
}
template <class T> __device__ T from_parts(Real<T> re, Real<T> im) {
  if constexpr (std::is_same_v<T, Real<T>>)
    return re;
  else
    return {re, im};
}

template <class R> __device__ R quotient(R x, R y) {
  return x / y;
}
template <class R> __device__ Complex<R> quotient(Complex<R> x, Complex<R> y) {
  const R size = fmax(fabs(y.re), fabs(y.im));
  y = y / size;
  return x / size * conjugate(y) / (y.re * y.re + y.im * y.im);
}

} // namespace mla::slabs
