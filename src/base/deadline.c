#include "base/deadline.h"

#include <math.h>
#include <sched.h>
#include <stdlib.h>

static const double default_seconds = 1800, longest_seconds = 1e9;

/* Short waits stay awake for latency. Long ones sleep for a share of the time waited so far, since
 * each waking interrupts the update that has the core meanwhile. */
static const double awake_seconds = 100e-6, nap_share = 0.125, longest_nap = 1e-3;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* Zero for a setting that makes no sense. */
static double timeout_setting(void) {
  const char *text = getenv("MESHLA_TIMEOUT");
  if (!text || !*text)
    return default_seconds;
  char *end = NULL;
  const double seconds = strtod(text, &end);
  return *end == '\0' && seconds > 0 ? fmin(seconds, longest_seconds) : 0;
}

bool mla_check_timeout_setting(mla_error *error) {
  return timeout_setting() > 0 ||
         mla_fail(error, MESHLA_ERROR_ARGUMENT,
                  "MESHLA_TIMEOUT must be a positive number of seconds, such as 600");
}

mla_deadline mla_deadline_start(void) {
  const double seconds = timeout_setting();
  return (mla_deadline){now(), seconds > 0 ? seconds : default_seconds};
}

struct timespec mla_deadline_end(mla_deadline deadline) {
  const double end = deadline.start + deadline.seconds, whole = floor(end);
  return (struct timespec){(time_t)whole, (long)((end - whole) * 1e9)};
}

bool mla_deadline_pause(mla_deadline deadline) {
  const double waited = now() - deadline.start;
  if (waited < awake_seconds)
    sched_yield();
  else
    nanosleep(&(struct timespec){0, (long)(1e9 * fmin(nap_share * waited, longest_nap))}, NULL);
  return waited < deadline.seconds;
}

bool mla_deadline_missed(mla_deadline deadline, const char *who, mla_error *error) {
  error->disconnected = true;
  return mla_fail(error, MESHLA_ERROR_TIMEOUT,
                  "waited %g s for %s. Check that every rank makes this call and that none has "
                  "died; if ranks are only slow, raise MESHLA_TIMEOUT (seconds)",
                  deadline.seconds, who);
}
