/* Times ScaLAPACK's pdposv on a float64 matrix from a file, and prints the best of three runs.
 * Arguments: FILE N BLOCK GRID_ROWS TRIANGLE. cpu.py builds and runs it. */
#include <fcntl.h>
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

void Cblacs_get(int, int, int *);
void Cblacs_gridinit(int *, const char *, int, int);
int numroc_(const int *, const int *, const int *, const int *, const int *);
void descinit_(int *, const int *, const int *, const int *, const int *, const int *, const int *,
               const int *, const int *, int *);
void pdposv_(const char *, const int *, const int *, double *, const int *, const int *,
             const int *, double *, const int *, const int *, const int *, int *, size_t);

static int number(const char *text) {
  return (int)strtol(text, NULL, 10);
}

static long global_index(long local, int block, int place, int places) {
  return (local / block * places + place) * block + local % block;
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  int rank = 0, size = 0, context = 0, info = 0, a_descriptor[9], b_descriptor[9];
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  const int file = argc == 6 ? open(argv[1], O_RDONLY) : -1;
  if (file < 0)
    return MPI_Abort(MPI_COMM_WORLD, 2);
  const int n = number(argv[2]), block = number(argv[3]), p = number(argv[4]), q = size / p;
  const int row = rank / q, col = rank % q, zero = 0, one = 1;
  const double *whole = mmap(NULL, sizeof(double) * n * n, PROT_READ, MAP_SHARED, file, 0);

  Cblacs_get(0, 0, &context);
  Cblacs_gridinit(&context, "R", p, q);
  const int rows = numroc_(&n, &block, &row, &zero, &p),
            cols = numroc_(&n, &block, &col, &zero, &q);
  descinit_(a_descriptor, &n, &n, &block, &block, &zero, &zero, &context, &rows, &info);
  descinit_(b_descriptor, &n, &one, &block, &block, &zero, &zero, &context, &rows, &info);
  double *a = malloc(sizeof(double) * rows * (cols + 1L)), *b = a + (long)rows * cols, t[3] = {0};

  for (int run = 0; run < 3 && info == 0; run++) {
    for (long i = 0; i < rows; i++)
      b[i] = 1;
    for (long j = 0; j < cols; j++) {
      for (long i = 0; i < rows; i++)
        a[i + j * rows] =
            whole[global_index(i, block, row, p) + global_index(j, block, col, q) * n];
    }
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    pdposv_(argv[5], &n, &one, a, &one, &one, a_descriptor, b, &one, &one, b_descriptor, &info, 1);
    MPI_Barrier(MPI_COMM_WORLD);
    t[run] = MPI_Wtime() - start;
  }
  if (rank == 0)
    printf("%f\n", fmin(t[0], fmin(t[1], t[2])));
  free(a);
  MPI_Finalize();
  return info != 0;
}
