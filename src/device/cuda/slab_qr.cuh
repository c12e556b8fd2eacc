// geqrf of a few columns. One exchange in each step gives the first column's inner products with
// all others, from which follow its reflector, the update and a column of V^H V. A finished
// column comes back as the last.
#pragma once

#include "device/cuda/slab.cuh"

namespace mla::slabs {

template <class T> struct QrMemory {
  // Each list ends with the row that has the diagonal entry.
  Row<T> of_warps[2][warps + 1], of_blocks[MLA_MOST_SLABS + 1];
  Row<T> products[warps]; // v^H times the columns that are still open, for each warp's own use
  Row<T> gram[width<T>];  // at [k][c], v_k^H v_(k + c)
  T tau[width<T>];
  int exponents[width<T>];
};

// Lane l gets the whole warp's total of column l / (warp_size / width).
template <int count, class T, class Combine>
__device__ T combine_lanes(T (&x)[count], Combine combine, int distance = warp_size / 2) {
  if constexpr (count == 1) {
    for (; distance > 0; distance /= 2)
      x[0] = combine(x[0], from_lane(x[0], lane() ^ distance));
    return x[0];
  } else {
    const bool upper = lane() & distance;
    T kept[count / 2];
#pragma unroll
    for (int i = 0; i < count / 2; i++) {
      const T low = x[i], high = x[i + count / 2];
      kept[i] = combine(upper ? high : low, from_lane(upper ? low : high, lane() ^ distance));
    }
    return combine_lanes(kept, combine, distance / 2);
  }
}

// A lane's column: what all rows give together, and the entry in one row.
template <class T> struct Totals {
  T all, top;
};

template <class T, class Combine>
__device__ Totals<T> combine_list(const Row<T> *list, int count, Combine combine) {
  const int c = lane() % width<T>;
  T parts[4] = {};
  for (int i = 0; i < count; i += 4) {
#pragma unroll
    for (int k = 0; k < 4; k++)
      parts[k] = combine(parts[k], i + k < count ? list[i + k].at[c] : T{});
  }
  return {combine(combine(parts[0], parts[1]), combine(parts[2], parts[3])), list[count].at[c]};
}

// Collective over all blocks. The order is fixed, so that every warp gets the same bits.
template <class T, class Combine>
__device__ Totals<T> combine_rows(QrMemory<T> &s, Mailbox mail, Row<T> mine, const Slab<T> &slab,
                                  int top, Combine combine) {
  Row<T> *of_warps = s.of_warps[mail.tag % 2];
  of_warps[warp()].at[lane() / (warp_size / width<T>)] = combine_lanes(mine.at, combine);
  if (threadIdx.x == static_cast<unsigned>(top))
    of_warps[warps] = slab[0];
  __syncthreads();
  const Totals<T> ours = combine_list(of_warps, warps, combine);
  const int blocks = static_cast<int>(gridDim.x);
  if (blocks == 1)
    return ours;
  if (warp() == 0 && lane() < width<T>)
    mail.send(static_cast<int>(blockIdx.x) * width<T> + lane(), ours.all);
  if (warp() == 1 && lane() < width<T> && blockIdx.x == 0)
    mail.send(blocks * width<T> + lane(), ours.top);
  mail.receive(s.of_blocks, blocks + 1);
  return combine_list(s.of_blocks, blocks, combine);
}

// A power of two that may itself be out of range, as two factors.
template <class T> __device__ T times_power_of_two(T x, int exponent) {
  const auto power = [](int e) {
    if constexpr (sizeof(Real<T>) == sizeof(float))
      return __int_as_float((127 + e) << 23);
    else
      return __hiloint2double((1023 + e) << 20, 0);
  };
  return power(exponent / 2) * (power(exponent - exponent / 2) * x);
}

// Brings each column's largest entry near 1, so that no square overflows.
template <class T> __device__ void scale_columns(QrMemory<T> &s, Mailbox mail, Slab<T> &slab) {
  const auto larger = [](T x, T y) { return from_real(fmax(real_part(x), real_part(y)), T{}); };
  Row<T> sizes = {};
#pragma unroll
  for (const Row<T> &row : slab) {
#pragma unroll
    for (int c = 0; c < width<T>; c++) {
      const Real<T> size = fmax(fabs(real_part(row.at[c])), fabs(imaginary_part(row.at[c])));
      sizes.at[c] = larger(sizes.at[c], from_real(size, T{}));
    }
  }
  const Real<T> largest = real_part(combine_rows(s, mail, sizes, slab, 0, larger).all);
  const int mine = largest > 0 && isfinite(largest) ? ilogb(largest) : 0;
  if (threadIdx.x < width<T>)
    s.exponents[threadIdx.x] = mine;
#pragma unroll
  for (int c = 0; c < width<T>; c++) {
    const int exponent = from_lane(mine, c);
#pragma unroll
    for (Row<T> &row : slab)
      row.at[c] = times_power_of_two(row.at[c], -exponent);
  }
}

// The sums of conj(a_ij) a_ic over this thread's rows i below j.
template <class T> __device__ Row<T> inner_products(const Slab<T> &slab, int j) {
  // Whether a reflector is needed must not depend on squares that underflow.
  constexpr Real<T> least = sizeof(Real<T>) == sizeof(float) ? 0x1p-149 : 0x1p-1074;
  Row<T> sums = {};
#pragma unroll
  for (int r = 0; r < rows_per_thread; r++) {
    const T x = row_of(r) > j ? Real<T>{-1} * conjugate(slab[r].at[0]) : T{};
#pragma unroll
    for (int c = 0; c < width<T>; c++)
      sums.at[c] = subtract_product(sums.at[c], x, slab[r].at[c]);
    if (real_part(x) != 0 || imaginary_part(x) != 0)
      sums.at[0] = sums.at[0] + from_real(least, T{});
  }
  return sums;
}

template <class T> struct Reflector {
  T tau, scale, beta;
};

// larfg, for a diagonal entry and the sum of the squares below it.
template <class T> __device__ Reflector<T> make_reflector(T alpha, Real<T> below) {
  using R = Real<T>;
  // Beside a column's largest entry this is far below rounding, and squares would underflow.
  constexpr R negligible = sizeof(R) == sizeof(float) ? 1e-28 : 1e-280;
  const R re = real_part(alpha), im = imaginary_part(alpha), squares = re * re + im * im + below;
  if ((below == 0 && im == 0) || squares < negligible)
    return {T{}, T{}, from_real(re, T{})};
  const R beta = -copysign(sqrt(squares), re);
  return {from_parts<T>((beta - re) / beta, -im / beta),
          quotient(from_real(R{1}, T{}), from_parts<T>(re - beta, im)), from_real(beta, T{})};
}

template <class T> __device__ void reflect(QrMemory<T> &s, Mailbox mail, Slab<T> &slab, int j) {
  const Totals<T> sums =
      combine_rows(s, mail, inner_products(slab, j), slab, j, [](T x, T y) { return x + y; });
  const Reflector<T> h = make_reflector(from_lane(sums.top, 0), real_part(from_lane(sums.all, 0)));
  const T product = sums.top + conjugate(h.scale) * sums.all;
  const int finished = lane() - (width<T> - j);
  if (lane() < width<T>)
    s.products[warp()].at[lane()] = finished < 0 ? product : T{};
  if (threadIdx.x < width<T> && finished >= 0)
    s.gram[finished].at[j - finished] = conjugate(product);
  if (threadIdx.x == 0)
    s.tau[j] = h.tau;
  __syncwarp();
  T weights[rows_per_thread], last[rows_per_thread];
#pragma unroll
  for (int r = 0; r < rows_per_thread; r++) {
    const int i = row_of(r);
    const T entry = i > j ? slab[r].at[0] * h.scale : from_real(static_cast<Real<T>>(i == j), T{});
    weights[r] = entry * conjugate(h.tau);
    last[r] = i > j ? entry : i == j ? h.beta : slab[r].at[0];
  }
  shift(slab, weights, s.products[warp()], last);
}

// With D = diag(tau), T^-1 = D^-1 + striu(V^H V). So Y = V T follows by substitution.
template <class T> __device__ void form_y(const QrMemory<T> &s, Slab<T> &slab, Matrix<T> y) {
#pragma unroll 1
  for (int k = 0; k < width<T>; k++) {
    T entries[rows_per_thread];
#pragma unroll
    for (int r = 0; r < rows_per_thread; r++) {
      entries[r] = slab[r].at[0] * s.tau[k];
      if (row_of(r) < y.rows)
        y(row_of(r), k) = entries[r];
    }
    shift(slab, entries, s.gram[k], entries);
  }
}

template <class T>
__device__ void qr(QrMemory<T> &s, Matrix<T> a, T *tau, Matrix<T> v, Matrix<T> y, Mailbox mail) {
  const int count = static_cast<int>(a.cols);
  Slab<T> slab = {};
  load(slab, a, 0, count);
  if (threadIdx.x < width<T>)
    s.gram[threadIdx.x] = {};
  scale_columns(s, mail, slab);
#pragma unroll 1
  for (int j = 0; j < count; j++) {
    mail.tag++;
    reflect(s, mail, slab, j);
  }
  __syncthreads();
  if (blockIdx.x == 0 && threadIdx.x < static_cast<unsigned>(count))
    tau[threadIdx.x] = s.tau[threadIdx.x];
  // R's entries are scaled back for A, and then give way to V's ones and zeros.
  const int i = row_of(0), unused = width<T> - count;
#pragma unroll
  for (int c = 0; c < width<T>; c++) {
    const int j = c - unused;
    slab[0].at[c] = times_power_of_two(slab[0].at[c], i <= j ? s.exponents[max(j, 0)] : 0);
  }
  store(slab, a, 0, count);
#pragma unroll
  for (int c = 0; c < width<T>; c++) {
    const int j = c - unused;
    slab[0].at[c] = i <= j ? from_real(static_cast<Real<T>>(i == j), T{}) : slab[0].at[c];
  }
  store(slab, v, 0, count);
  if (count == width<T>)
    form_y(s, slab, y);
}

} // namespace mla::slabs
