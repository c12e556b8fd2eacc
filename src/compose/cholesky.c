#include "compose/cholesky.h"

#include "compose/entries.h"
#include "compose/run.h"
#include "compose/task.h"

/* A CPU factors either storage order where it lies. A GPU is faster if L is row-major. */
mla_work mla_take_cholesky_import(mla_context *context, const mla_described *a, bool upper) {
  const bool row_major =
      context->device->ops->tuning.choices.factors_upper ? a->local.row_major : !upper;
  const int64_t n = mla_rows_in(a);
  const mla_work l = mla_take_factor(context, "potrf", a->local.type, n, n, row_major);
  mla_import(a, l, mla_around(upper), *context);
  return l;
}

int64_t mla_factor_cholesky(mla_work a, bool upper, mla_context context) {
  const mla_work info = mla_take_result(&context, "potrf", "info", a);
  /* Then a failure leaves the other triangle, and the part that was factored, as they are. */
  a.layout = MLA_IN_CALLERS_PLACE;
  mla_run("potrf", (mla_problem){.upper = upper}, MLA_NAMED({"a", a}, {"info", info}), context);
  return mla_read_integer(info, context);
}

static bool are_cut_alike(const mla_layout *a, const mla_layout *b) {
  bool alike = a->count == b->count;
  for (int64_t k = 0; k < a->count && alike; k++)
    alike = a->tiles[k].size == b->tiles[k].size &&
            (a->comm != b->comm || a->tiles[k].owner == b->tiles[k].owner);
  return alike;
}

/* On one rank, every tile size describes the same memory. */
static mla_work in_callers_place(mla_context *context, const mla_described *a, int64_t tile) {
  mla_described retiled = *a;
  for (int axis = 0; axis < 2 && context->grid->all.size == 1; axis++)
    retiled.axes[axis] = (mla_block_cyclic){.size = a->axes[axis].size, .tile = tile};
  return (mla_work){mla_as_described(context, &retiled), a->local, MLA_IN_CALLERS_PLACE};
}

/* B may be absent. */
typedef struct linear_system {
  mla_work a, b;
} linear_system;

/* The caller's own memory, if its tiles serve about as well as ours, and otherwise copies. */
static linear_system take_system(mla_context *context, const mla_task *t) {
  const mla_described *a = t->matrices[0], *b = t->matrices[1];
  const int64_t tile = mla_tile_for(context, "potrf", a->local.type, mla_rows_in(a));
  linear_system s = {.a = in_callers_place(context, a, tile)};
  if (b)
    s.b = in_callers_place(context, b, tile);
  const int64_t theirs = s.a.m.rows->widest;
  const bool fast = context->grid->all.size == 1 || (2 * theirs >= tile && theirs <= 2 * tile);
  if ((fast || t->options.in_place) && !a->staging && are_cut_alike(s.a.m.rows, s.a.m.cols) &&
      (!b || (!b->staging && b->local.row_major == a->local.row_major &&
              are_cut_alike(s.a.m.rows, s.b.m.rows))))
    return s;
  s.a = mla_take_cholesky_import(context, a, t->options.upper);
  if (b)
    s.b = mla_take_import(context, b, MLA_WHOLE);
  return s;
}

static void solve(const mla_task *t, linear_system s, mla_context context) {
  if (!t->matrices[1] || s.b.m.cols->size == 0)
    return;
  mla_run("potrs", (mla_problem){.upper = t->options.upper}, MLA_NAMED({"b", s.b}, {"factor", s.a}),
          context);
  if (s.b.layout != MLA_IN_CALLERS_PLACE)
    mla_export(s.b, t->matrices[1], MLA_WHOLE, context);
}

/* With a B, this is posv. */
void mla_task_potrf(const void *task, mla_context context) {
  const mla_task *t = task;
  const linear_system s = take_system(&context, t);
  const int64_t info = mla_factor_cholesky(s.a, t->options.upper, context);
  if (mla_branches(&context, info == 0))
    solve(t, s, context);
  if (s.a.layout != MLA_IN_CALLERS_PLACE)
    mla_export(s.a, t->matrices[0], mla_around(t->options.upper), context);
  mla_set_result(&context, t->info, info);
}

void mla_task_potrs(const void *task, mla_context context) {
  const linear_system s = take_system(&context, task);
  solve(task, s, context);
}

void mla_task_potri(const void *task, mla_context context) {
  const mla_task *t = task;
  const mla_described *a = t->matrices[0];
  const int64_t n = mla_rows_in(a), upper = t->options.upper;
  mla_work l = mla_take_factor(&context, "potri", a->local.type, n, n, true);
  mla_import(a, l, mla_around(upper), context);
  const int64_t info = mla_first_zero_on_diagonal(l, context);
  if (mla_branches(&context, info == 0)) {
    mla_run("potri", (mla_problem){.upper = upper}, MLA_NAMED({"factor", l}), context);
    l.m = mla_laid_out(l.m.local, mla_block_layouts(&context, n, n));
    mla_export_triangle(l, a, upper, context);
  }
  mla_set_result(&context, t->info, info);
}
