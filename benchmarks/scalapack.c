/* Times a ScaLAPACK routine on a column-major float64 matrix from a file, and prints its best run.
 * Arguments: FILE N RUNS ROUTINE BLOCK GRID_ROWS. cpu.py builds and runs it. */
#include <fcntl.h>
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

typedef const int *integer;

void Cblacs_get(int, int, int *);
void Cblacs_gridinit(int *, const char *, int, int);
int numroc_(integer, integer, integer, integer, integer);
void descinit_(int *, integer, integer, integer, integer, integer, integer, integer, integer,
               int *);
void pdposv_(const char *, integer, integer, double *, integer, integer, integer, double *, integer,
             integer, integer, int *, size_t);
void pdgesv_(integer, integer, double *, integer, integer, integer, int *, double *, integer,
             integer, integer, int *);
void pdgeqrf_(integer, integer, double *, integer, integer, integer, double *, double *, integer,
              int *);
void pdsyevd_(const char *, const char *, integer, double *, integer, integer, integer, double *,
              double *, integer, integer, integer, double *, integer, int *, integer, int *, size_t,
              size_t);
void pdsyev_(const char *, const char *, integer, double *, integer, integer, integer, double *,
             double *, integer, integer, integer, double *, integer, int *, size_t, size_t);
void pdgesvd_(const char *, const char *, integer, integer, double *, integer, integer, integer,
              double *, double *, integer, integer, integer, double *, integer, integer, integer,
              double *, integer, int *, size_t, size_t);

static const int zero = 0, one = 1;

typedef struct linear_system {
  int n, a_descriptor[9], b_descriptor[9], work_size;
  double *a, *b, *work, *left, *right;
} linear_system;

static int number(const char *text) {
  return (int)strtol(text, NULL, 10);
}

static long global_index(long local, int block, int place, int places) {
  return (local / block * places + place) * block + local % block;
}

/* "pdgesv", "pdgeqrf" or "pdgesvd"; or "pdposv", "pdsyevd" or "pdsyev" and then " L" or " U". */
static int call(const char *routine, const linear_system *s) {
  const char *triangle = routine + strlen(routine) - 1;
  const int *like_a = s->a_descriptor;
  int info = 0;
  if (strncmp(routine, "pdsyevd ", 8) == 0)
    pdsyevd_("V", triangle, &s->n, s->a, &one, &one, like_a, s->b, s->left, &one, &one, like_a,
             s->work, &s->work_size, (int *)s->right, &(int){16 * s->n}, &info, 1, 1);
  else if (strncmp(routine, "pdsyev ", 7) == 0)
    pdsyev_("N", triangle, &s->n, s->a, &one, &one, like_a, s->b, s->left, &one, &one, like_a,
            s->work, &s->work_size, &info, 1, 1);
  else if (strcmp(routine, "pdgesvd") == 0)
    pdgesvd_("V", "V", &s->n, &s->n, s->a, &one, &one, like_a, s->b, s->left, &one, &one, like_a,
             s->right, &one, &one, like_a, s->work, &s->work_size, &info, 1, 1);
  else if (strcmp(routine, "pdgesv") == 0)
    pdgesv_(&s->n, &one, s->a, &one, &one, s->a_descriptor, (int *)s->work, s->b, &one, &one,
            s->b_descriptor, &info);
  else if (strcmp(routine, "pdgeqrf") == 0)
    pdgeqrf_(&s->n, &s->n, s->a, &one, &one, s->a_descriptor, s->b, s->work, &s->work_size, &info);
  else
    pdposv_(triangle, &s->n, &one, s->a, &one, &one, s->a_descriptor, s->b, &one, &one,
            s->b_descriptor, &info, 1);
  return info;
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  int rank = 0, size = 0, context = 0, info = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  const int file = argc == 7 ? open(argv[1], O_RDONLY) : -1;
  if (file < 0)
    return MPI_Abort(MPI_COMM_WORLD, 2);
  const int n = number(argv[2]), block = number(argv[5]), p = number(argv[6]), q = size / p;
  const int row = rank / q, col = rank % q;
  const double *whole = mmap(NULL, sizeof(double) * n * n, PROT_READ, MAP_SHARED, file, 0);

  Cblacs_get(0, 0, &context);
  Cblacs_gridinit(&context, "R", p, q);
  const int rows = numroc_(&n, &block, &row, &zero, &p);
  const int cols = numroc_(&n, &block, &col, &zero, &q);
  const long shard = (long)rows * cols;
  linear_system s = {.n = n, .work_size = (int)(4 * shard) + block * (rows + cols + block)};
  descinit_(s.a_descriptor, &n, &n, &block, &block, &zero, &zero, &context, &rows, &info);
  descinit_(s.b_descriptor, &n, &one, &block, &block, &zero, &zero, &context, &rows, &info);
  s.a = malloc(sizeof(double) * (3 * shard + n + s.work_size));
  s.left = s.a + shard;
  s.right = s.left + shard;
  s.b = s.right + shard;
  s.work = s.b + n;

  double best = INFINITY;
  for (int run = 0; run < number(argv[3]) && info == 0; run++) {
    for (long i = 0; i < rows; i++)
      s.b[i] = 1;
    for (long j = 0; j < cols; j++) {
      for (long i = 0; i < rows; i++)
        s.a[i + j * rows] =
            whole[global_index(i, block, row, p) + global_index(j, block, col, q) * n];
    }
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    info = call(argv[4], &s);
    MPI_Barrier(MPI_COMM_WORLD);
    best = fmin(best, MPI_Wtime() - start);
  }
  if (rank == 0)
    printf("%f\n", best);
  free(s.a);
  MPI_Finalize();
  return info != 0;
}
