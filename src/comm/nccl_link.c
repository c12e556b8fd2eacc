#include "comm/nccl_link.h"

#include "base/deadline.h"
#include "base/library.h"

enum { SUCCESS = 0, IN_PROGRESS = 7 };
enum { UINT8 = 1, INT32 = 2, INT64 = 4, FLOAT32 = 7, FLOAT64 = 8 };
enum { SUM = 0, MAX = 2, MIN = 3 };

static struct {
  const char *(*error_string)(int);
  int (*get_version)(int *);
  int (*get_unique_id)(mla_nccl_id *);
  int (*comm_init_rank)(void **, int, mla_nccl_id, int);
  int (*comm_split)(void *, int, int, void **, void *);
  int (*comm_abort)(void *);
  int (*comm_destroy)(void *);
  int (*comm_device)(void *, int *);
  int (*comm_count)(void *, int *);
  int (*comm_user_rank)(void *, int *);
  int (*async_error)(void *, int *);
  int (*group_start)(void);
  int (*group_end)(void);
  int (*broadcast)(const void *, void *, size_t, int, int, void *, void *);
  int (*all_reduce)(const void *, void *, size_t, int, int, void *, void *);
  int (*send)(void *, size_t, int, int, void *, void *);
  int (*receive)(void *, size_t, int, int, void *, void *);
} nccl;

static bool bind_all(mla_error *error) {
  void *library = mla_library_open((const char *[]){"libnccl.so.2", NULL});
  if (!library)
    return mla_fail(
        error, MESHLA_ERROR_UNAVAILABLE,
        "several GPUs need NCCL 2.18 or later, and libnccl.so.2 was not found. It comes "
        "with JAX's CUDA libraries: pip install 'jax[cuda13]'");
  const mla_symbol functions[] = {{"ncclGetErrorString", (void *)&nccl.error_string},
                                  {"ncclGetVersion", (void *)&nccl.get_version},
                                  {"ncclGetUniqueId", (void *)&nccl.get_unique_id},
                                  {"ncclCommInitRank", (void *)&nccl.comm_init_rank},
                                  {"ncclCommSplit", (void *)&nccl.comm_split},
                                  {"ncclCommAbort", (void *)&nccl.comm_abort},
                                  {"ncclCommDestroy", (void *)&nccl.comm_destroy},
                                  {"ncclCommCuDevice", (void *)&nccl.comm_device},
                                  {"ncclCommCount", (void *)&nccl.comm_count},
                                  {"ncclCommUserRank", (void *)&nccl.comm_user_rank},
                                  {"ncclCommGetAsyncError", (void *)&nccl.async_error},
                                  {"ncclGroupStart", (void *)&nccl.group_start},
                                  {"ncclGroupEnd", (void *)&nccl.group_end},
                                  {"ncclBroadcast", (void *)&nccl.broadcast},
                                  {"ncclAllReduce", (void *)&nccl.all_reduce},
                                  {"ncclSend", (void *)&nccl.send},
                                  {"ncclRecv", (void *)&nccl.receive},
                                  {NULL, NULL}};
  return mla_library_bind_all(library, functions, error);
}

static bool load(mla_error *error) {
  static bool loaded;
  return mla_load_once(&loaded, bind_all, error);
}

static bool check(int result, const char *what, mla_error *error) {
  return result == SUCCESS ||
         mla_fail(error, MESHLA_ERROR_TRANSPORT, "NCCL could not %s: %s. NCCL_DEBUG=WARN says more",
                  what, nccl.error_string(result));
}

/* A borrowed communicator may be non-blocking: a call has taken effect only once it says so. */
static bool completed(void *handle, int result, const char *what, mla_error *error) {
  const mla_deadline deadline = mla_deadline_start();
  while (result == IN_PROGRESS) {
    if (!mla_deadline_pause(deadline))
      return mla_deadline_missed(deadline, "NCCL to connect the ranks", error);
    const int query = nccl.async_error(handle, &result);
    result = query == SUCCESS ? result : query;
  }
  return check(result, what, error);
}

static bool enqueued(const mla_comm *comm, int result, const char *what) {
  return completed(comm->transport, result, what, comm->device->error);
}

static bool is_failure(int result) {
  return result != SUCCESS && result != IN_PROGRESS;
}

typedef int message_call(const mla_comm *comm, const mla_message *message);

static bool as_group(const mla_comm *comm, message_call *call, const mla_message *messages,
                     int64_t count, const char *what) {
  int result = nccl.group_start();
  for (int64_t i = 0; i < count && !is_failure(result); i++)
    result = call(comm, &messages[i]);
  const int end = nccl.group_end();
  return enqueued(comm, is_failure(result) ? result : end, what);
}

static int broadcast_one(const mla_comm *comm, const mla_message *m) {
  return nccl.broadcast(m->data, m->data, m->bytes, UINT8, m->peer, comm->transport,
                        comm->device->stream);
}

static int send_or_receive(const mla_comm *comm, const mla_message *m) {
  return (m->outgoing ? nccl.send : nccl.receive)(m->data, m->bytes, UINT8, m->peer,
                                                  comm->transport, comm->device->stream);
}

static bool broadcast(const mla_comm *comm, mla_message *pieces, int64_t count) {
  enum { MOST = 1024 }; /* older NCCL limits the number of collectives in a group */
  for (int64_t done = 0; done < count; done += MOST) {
    if (!as_group(comm, broadcast_one, pieces + done, mla_min(count - done, MOST), "broadcast"))
      return false;
  }
  return true;
}

static bool exchange(const mla_comm *comm, mla_message *messages, int64_t count) {
  return as_group(comm, send_or_receive, messages, count, "exchange messages");
}

static bool reduce(const mla_comm *comm, mla_fold fold) {
  static const int types[] = {[MLA_FOLD_INT32] = INT32,
                              [MLA_FOLD_INT64] = INT64,
                              [MLA_FOLD_FLOAT32] = FLOAT32,
                              [MLA_FOLD_FLOAT64] = FLOAT64};
  static const int operators[] = {[MLA_FOLD_SUM] = SUM, [MLA_FOLD_MIN] = MIN, [MLA_FOLD_MAX] = MAX};
  return enqueued(comm,
                  nccl.all_reduce(fold.data, fold.data, (size_t)fold.count, types[fold.type],
                                  operators[fold.operation], comm->transport, comm->device->stream),
                  "reduce");
}

bool mla_nccl_describe(void *handle, mla_nccl_member *member, mla_error *error) {
  return load(error) && check(nccl.comm_user_rank(handle, &member->rank), "tell the rank", error) &&
         check(nccl.comm_count(handle, &member->size), "count the ranks", error) &&
         check(nccl.comm_device(handle, &member->ordinal), "tell the GPU", error);
}

static bool adopt(mla_comm *comm, void *handle) {
  static const mla_comm_ops ops = {false, broadcast, reduce, exchange};
  mla_error *error = comm->device->error;
  comm->ops = &ops;
  comm->transport = handle;
  mla_nccl_member me = {.size = 1};
  if (comm->size > 1 && !mla_nccl_describe(handle, &me, error))
    return false;
  return (me.rank == comm->rank && me.size == comm->size) ||
         mla_fail(
             error, MESHLA_ERROR_TRANSPORT,
             "NCCL's communicator has this GPU as rank %d of %d, but the grid as %d of %d. Set "
             "MESHLA_NCCL=own to have meshla make its own",
             me.rank, me.size, comm->rank, comm->size);
}

bool mla_nccl_connect(mla_nccl_handles handles, mla_grid_comms *comms) {
  return load(comms->all.device->error) && adopt(&comms->all, handles.all) &&
         adopt(&comms->vertical, handles.vertical) && adopt(&comms->horizontal, handles.horizontal);
}

bool mla_nccl_draw_id(mla_nccl_id *id, mla_error *error) {
  return load(error) && check(nccl.get_unique_id(id), "make an id", error);
}

static bool split(const mla_comm *part, int whole_size, void *all, void **handle) {
  mla_error *error = part->device->error;
  *handle = part->size == whole_size ? all : NULL;
  if (part->size == whole_size || part->size == 1)
    return true;
  /* The child of a non-blocking communicator exists once its parent is ready. */
  const char *what = "split the grid";
  return completed(all, nccl.comm_split(all, part->first, part->rank, handle, NULL), what, error) &&
         completed(all, IN_PROGRESS, what, error) && completed(*handle, IN_PROGRESS, what, error);
}

bool mla_nccl_split(const mla_grid_comms *comms, mla_nccl_handles *handles) {
  return split(&comms->vertical, comms->all.size, handles->all, &handles->vertical) &&
         split(&comms->horizontal, comms->all.size, handles->all, &handles->horizontal);
}

bool mla_nccl_create(mla_nccl_id id, const mla_grid_comms *comms, mla_nccl_handles *handles) {
  mla_error *error = comms->all.device->error;
  *handles = (mla_nccl_handles){0};
  return load(error) &&
         check(nccl.comm_init_rank(&handles->all, comms->all.size, id, comms->all.rank),
               "connect the ranks", error) &&
         mla_nccl_split(comms, handles);
}

void mla_nccl_release_parts(mla_nccl_handles handles, bool abort) {
  void *const parts[] = {handles.vertical, handles.horizontal};
  for (int i = 0; i < 2; i++) {
    if (parts[i] && parts[i] != handles.all)
      (abort ? nccl.comm_abort : nccl.comm_destroy)(parts[i]);
  }
}

void mla_nccl_abort(mla_nccl_handles handles) {
  mla_nccl_release_parts(handles, true);
  if (handles.all)
    nccl.comm_abort(handles.all);
}

meshla_status meshla_private_nccl_version(int *version) {
  mla_error error = {0};
  if (load(&error))
    check(nccl.get_version(version), "tell its version", &error);
  return mla_publish(&error);
}
