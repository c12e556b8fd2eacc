/* The least that NVTX takes for a profiler. It prints the ranges as <outer<inner>>. */
#include <stddef.h>
#include <stdio.h>

enum { CALLBACKS = 1, CORE_MODULE = 1, RANGE_PUSH_A = 9, RANGE_POP = 11 };

typedef void (*callback)(void);

typedef struct callback_tables {
  size_t size;
  int (*find)(int module, callback ***table, unsigned *count);
} callback_tables;

static int push(const char *name) {
  return printf("<%s", name);
}

static int pop(void) {
  return printf(">");
}

int InitializeInjectionNvtx2(const void *(*export_table)(unsigned)) {
  callback **table = NULL;
  unsigned count = 0;
  if (!((const callback_tables *)export_table(CALLBACKS))->find(CORE_MODULE, &table, &count))
    return 0;
  *table[RANGE_PUSH_A] = (callback)push;
  *table[RANGE_POP] = (callback)pop;
  return 1;
}
