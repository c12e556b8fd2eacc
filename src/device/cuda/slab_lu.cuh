// getrf of a few columns. Rows stay with their threads, which only note where getrf would have
// moved them, and store them there at the end. A finished column comes back as the last. Blocks
// that have no rows may join in to move the rest of the panel's rows.
//
// Each column is one chain of dependent instructions, so its length sets the speed.
#pragma once

#include "device/cuda/slab.cuh"

namespace mla::slabs {

constexpr int moved_by_a_block = 8 * warps; // columns, at a time

// LAPACK's measure of a pivot.
template <class R> __device__ R magnitude(R x) {
  return fabs(x);
}
template <class R> __device__ R magnitude(Complex<R> x) {
  return fabs(x.re) + fabs(x.im);
}

// A row's claim to be the pivot, as integers in order of their weight: the bits of its magnitude,
// by which NaN is the largest and so spreads, and then its place. No two rows have the same.
template <class T> struct alignas(16) Key {
  static_assert(MLA_MOST_SLABS * MLA_SLAB_ROWS <= 1 << 16);
  static constexpr int last = Mailbox::words<Real<T>>;
  uint32_t at[last + 1];

  __device__ static Key of(T entry, bool open, int position, int origin) {
    const Real<T> size = magnitude(entry);
    uint32_t bits[last];
    memcpy(bits, &size, sizeof size);
    Key key;
#pragma unroll
    for (int k = 0; k < last; k++)
      key.at[k] = bits[last - 1 - k];
    key.at[0] = open ? key.at[0] | 1U << 31 : 0;
    key.at[last] = ~static_cast<uint32_t>(position) << 16 | origin;
    return key;
  }

  // Where getrf would have the row by now, and where it was loaded from.
  __device__ int position() const {
    return static_cast<int>(~at[last] >> 16);
  }
  __device__ int origin() const {
    return static_cast<int>(at[last] & 0xffff);
  }
};

__device__ inline uint32_t warp_max(uint32_t x) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(whole_warp, x);
#else
  for (int distance = warp_size / 2; distance > 0; distance /= 2)
    x = max(x, __shfl_xor_sync(whole_warp, x, distance));
  return x;
#endif
}

// Collective over a warp.
template <class T, int Count> __device__ Key<T> greatest(const Key<T> (&keys)[Count]) {
  Key<T> best;
  bool beaten[Count] = {};
#pragma unroll
  for (int k = 0; k <= Key<T>::last; k++) {
    uint32_t mine = 0;
#pragma unroll
    for (int i = 0; i < Count; i++)
      mine = max(mine, beaten[i] ? 0 : keys[i].at[k]);
    best.at[k] = warp_max(mine);
#pragma unroll
    for (int i = 0; i < Count; i++)
      beaten[i] |= keys[i].at[k] != best.at[k];
  }
  return best;
}

template <class T> struct Offer {
  Row<T> row;
  Key<T> key;
};

// Collective over a warp.
template <class T, int Most> __device__ Key<T> best_of(const Offer<T> (&offers)[Most], int count) {
  Key<T> keys[(Most - 1) / warp_size + 1];
#pragma unroll
  for (int i = 0; i * warp_size < Most; i++)
    keys[i] = offers[min(i * warp_size + lane(), count - 1)].key;
  return greatest(keys);
}

// For one of the first rows: which row takes its place, and where it goes itself.
struct alignas(8) Move {
  int from, to;
};

template <class T> struct LuMemory {
  Offer<T> of_warps[warps], of_blocks[MLA_MOST_SLABS];
  Move moves[width<T>];
};

__device__ inline int slabs_for(int64_t rows) {
  return static_cast<int>((rows + MLA_SLAB_ROWS - 1) / MLA_SLAB_ROWS);
}

// Each warp offers its best row among those at positions [j, rows).
template <class T>
__device__ void offer(LuMemory<T> &s, const Slab<T> &slab, const Positions &positions, int j,
                      int rows) {
  Key<T> keys[rows_per_thread];
#pragma unroll
  for (int r = 0; r < rows_per_thread; r++)
    keys[r] = Key<T>::of(slab[r].at[0], j <= positions.at[r] && row_of(r) < rows, positions.at[r],
                         row_of(r));
  const Key<T> best = greatest(keys);
#pragma unroll
  for (int r = 0; r < rows_per_thread; r++) {
    if (row_of(r) == best.origin())
      s.of_warps[warp()] = {slab[r], best};
  }
}

// Collective over the blocks with rows. The best offer's finished columns come as zeros.
template <class T> __device__ Key<T> choose_pivot(LuMemory<T> &s, Mailbox mail, int j, int blocks) {
  constexpr int words = Mailbox::words<Offer<T>>, row_words = Mailbox::words<Row<T>>;
  const int me = static_cast<int>(threadIdx.x);
  __syncthreads();
  if (from_lane(warp(), 0) * warp_size < words) {
    const Offer<T> &ours = s.of_warps[best_of(s.of_warps, warps).origin() / warp_size % warps];
    const bool finished = row_words - j * Mailbox::words<T> <= me && me < row_words;
    const uint32_t word =
        finished || me >= words ? 0 : reinterpret_cast<const uint32_t *>(&ours)[me];
    if (me < words && blocks > 1)
      mail.send(static_cast<int>(blockIdx.x) * words + me, word);
    else if (me < words)
      reinterpret_cast<uint32_t *>(s.of_blocks)[me] = word;
  }
  mail.receive(s.of_blocks, blocks > 1 ? blocks : 0);
  return best_of(s.of_blocks, blocks);
}

template <class R> __device__ R reciprocal(R x) {
  return 1 / x;
}
template <class R> __device__ Complex<R> reciprocal(Complex<R> x) {
  return 1 / (x.re * x.re + x.im * x.im) * conjugate(x);
}

// As LAPACK does, by the reciprocal where that is safe. A zero pivot has only zeros below it.
template <class T> __device__ void divide(const Slab<T> &slab, T pivot, T (&l)[rows_per_thread]) {
  constexpr Real<T> least = sizeof(Real<T>) == sizeof(float) ? 0x1p-60 : 0x1p-500;
  const Real<T> size = magnitude(pivot);
  if (least < size && size < 1 / least) {
    const T factor = reciprocal(pivot);
#pragma unroll
    for (int r = 0; r < rows_per_thread; r++)
      l[r] = slab[r].at[0] * factor;
    return;
  }
#pragma unroll
  for (int r = 0; r < rows_per_thread; r++)
    l[r] = size == 0 ? T{} : quotient(slab[r].at[0], pivot);
}

// Of all columns but [first, first + count). A warp takes a column, and a lane one move.
template <class T> __device__ void move_rows(const Move *moves, Matrix<T> a, int first, int count) {
  constexpr int at_once = moved_by_a_block / warps;
  const int top = min(lane(), count - 1), others = static_cast<int>(a.cols) - count;
  const Move move = moves[top];
  for (int k = (static_cast<int>(blockIdx.x) * warps + warp()) * at_once; k < others;
       k += static_cast<int>(gridDim.x) * moved_by_a_block) {
    T *columns[at_once], up[at_once], down[at_once];
#pragma unroll
    for (int t = 0; t < at_once; t++) {
      const int col = min(k + t, others - 1);
      columns[t] = a.data + (col < first ? col : col + count) * a.col_step;
      up[t] = columns[t][move.from];
      down[t] = columns[t][top];
    }
    __syncwarp();
#pragma unroll
    for (int t = 0; t < at_once; t++) {
      if (lane() < count && k + t < others) {
        columns[t][top] = up[t];
        columns[t][move.to] = down[t];
      }
    }
  }
}

// The list of moves has boxes of its own, so that those who wait for it disturb nobody.
template <class T> __device__ Mailbox for_moves(Mailbox mail, int count) {
  return {mail.sets + MLA_MOST_SLABS * Mailbox::words<Offer<T>>, mail.tag + count};
}

template <class T>
__device__ void eliminate(LuMemory<T> &s, Matrix<T> a, int first, int count, int64_t *pivots,
                          Mailbox mail) {
  const int rows = static_cast<int>(a.rows), me = row_of(0);
  Slab<T> slab = {};
  load(slab, a, first, count);
  Positions positions;
  offer(s, slab, positions, 0, rows);

  Key<T> my_pivot{};
#pragma unroll 1
  for (int j = 0; j < count; j++) {
    const Key<T> pivot = choose_pivot(s, {mail.sets, mail.tag + j}, j, slabs_for(rows));
    const Row<T> u = s.of_blocks[pivot.origin() / MLA_SLAB_ROWS].row;
    const int swap = pivot.position();
    my_pivot = me == j ? pivot : my_pivot;
    T l[rows_per_thread], last[rows_per_thread];
    divide(slab, u.at[0], l);
#pragma unroll
    for (int r = 0; r < rows_per_thread; r++) {
      int &position = positions.at[r];
      position = position == swap ? j : position == j ? swap : position;
      last[r] = position > j ? l[r] : slab[r].at[0];
      l[r] = position > j ? l[r] : T{};
    }
    shift(slab, l, u, last);
    offer(s, slab, positions, j + 1, rows);
  }

  if (me < count) {
    for_moves<T>(mail, count).send(me, Move{my_pivot.origin(), positions.at[0]});
    pivots[first + me] = first + my_pivot.position() + 1;
  }
  // Every block has long since loaded the rows that these overwrite.
  store(slab, a, first, count, positions);
}

// A is column-major, and starts at the diagonal entry's row.
template <class T>
__device__ void lu(LuMemory<T> &s, Matrix<T> a, int first, int count, int64_t *pivots,
                   Mailbox mail) {
  if (blockIdx.x < static_cast<unsigned>(slabs_for(a.rows)))
    eliminate(s, a, first, count, pivots, mail);
  for_moves<T>(mail, count).receive(s.moves, count);
  move_rows(s.moves, a, first, count);
}

} // namespace mla::slabs
