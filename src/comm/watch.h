/* Looks after the calling thread's waits during one collective call. A wait then ends when a rank
 * is lost, and not because one is slow: over threads and MPI the ranks hear each other (pulse.h),
 * and over NCCL the deadline counts from the last message that arrived. */
#ifndef MLA_COMM_WATCH_H
#define MLA_COMM_WATCH_H

#include "comm/pulse.h"
#include "device/pace.h"

enum { MLA_TITLE_BYTES = 128 };

typedef struct mla_watch {
  mla_sentry sentry;
  const mla_comm *all;
  const char *title;
  bool lasted;  /* some rank may have sent beats */
  bool stopped; /* all ranks know of an error and send no more, but no message was lost */

  mla_pulse *pulse;
  mla_pace pace;
  mla_comm queued[2]; /* the communicators whose messages may be under way on a GPU */
  double next_health_check;
} mla_watch;

void mla_watch_begin(mla_watch *watch, const mla_comm *all, const char *title);
void mla_watch_end(mla_watch *watch);

/* NULL outside a call. */
mla_watch *mla_current_watch(void);

/* After each operation of a transport. False if contact has been lost. */
bool mla_watch_message(const mla_comm *comm);

/* Makes a Ctrl-C since the call's start this rank's error. */
void mla_notice_interrupt(const mla_watch *watch);

/* Collective. If any rank has an error, all skip the rest of the call's work and messages. */
void mla_stop_if_failed(mla_watch *watch);

#endif
