/* Every wait for a peer ends after MESHLA_TIMEOUT seconds. */
#ifndef MLA_BASE_DEADLINE_H
#define MLA_BASE_DEADLINE_H

#include "base/error.h"

#include <time.h>

typedef struct mla_deadline {
  double start, seconds; /* on CLOCK_MONOTONIC */
} mla_deadline;

/* Refuses a MESHLA_TIMEOUT that is not a positive number. */
bool mla_check_timeout_setting(mla_error *error);

mla_deadline mla_deadline_start(void);
struct timespec mla_deadline_end(mla_deadline deadline);

/* One step of a polling loop: gives the processor away, and is false once time is up. */
bool mla_deadline_pause(mla_deadline deadline);

/* Records that `who` did not answer in time. Always false. */
bool mla_deadline_missed(mla_deadline deadline, const char *who, mla_error *error);

#endif
