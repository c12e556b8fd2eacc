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
