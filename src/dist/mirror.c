#include "dist/mirror.h"

#include "dist/panel.h"

void mla_mirror_lower(mla_matrix a, double weight, mla_workspace workspace) {
  const mla_panel_buffers buffers = mla_take_panel_buffers(&workspace, a);
  if (mla_measuring(&workspace))
    return;
  for (int64_t k = 0; k < a.rows->count; k++) {
    const mla_panel panel = mla_share_panel(a, k, k, buffers);
    if (!mla_owns(a.rows, k))
      continue;
    const mla_view row = mla_rows(mla_trailing(a, k), 0, a.rows->tiles[k].size);
    mla_combine(mla_device_of(a), weight, mla_adjoint(panel.across), 1 - weight, row,
                mla_owns(a.cols, k) ? MLA_STRICTLY_UPPER : MLA_ALL);
  }
}

void mla_complete_hermitian(mla_matrix a, mla_workspace workspace) {
  mla_mirror_lower(a, 1, workspace);
  if (mla_measuring(&workspace) || !mla_is_complex(a.local.type))
    return;
  for (int64_t k = 0; k < a.rows->count; k++) {
    if (!mla_owns_diagonal(a, k))
      continue;
    mla_view imaginary = mla_diagonal(mla_diagonal_tile(a, k));
    imaginary.type = mla_real_type(imaginary.type);
    imaginary.data += mla_type_bytes(imaginary.type);
    imaginary.stride *= 2;
    mla_zero(mla_device_of(a), imaginary, MLA_ALL);
  }
}
