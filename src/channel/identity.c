#include "channel/identity.h"

#include "channel/mpi_calls.h"
#include "channel/waiting.h"

#include <stdlib.h>

/* An attribute of the user's communicator. */
typedef struct label {
  int64_t id, duplicates;
  bool by_descent, opened;
} label;

static mla_post *world_post;
static mla_mpi_handle world_parent;
static int key;

uint64_t mla_hash(uint64_t hash, const void *data, size_t bytes) {
  for (size_t i = 0; i < bytes; i++) {
    hash = (hash + ((const unsigned char *)data)[i] + 1) * 0x9e3779b97f4a7c15;
    hash ^= hash >> 29;
  }
  return hash;
}

/* Positive, and apart from the small numbers that meshla.Comm has. */
static int64_t make_id(int64_t seed, const void *data, size_t bytes) {
  return (int64_t)(mla_hash((uint64_t)seed, data, bytes) >> 2 | UINT64_C(1) << 62);
}

static label *make_label(int64_t id, bool by_descent) {
  label *made = malloc(sizeof *made);
  if (made)
    *made = (label){.id = id, .by_descent = by_descent};
  return made;
}

/* Ranks first see the other communicators at different times, so could not count their copies. */
static int inherit(mla_mpi_handle comm, int keyval, void *state, void *value, void *copy,
                   int *copied) {
  (void)comm, (void)keyval, (void)state;
  label *parent = value;
  *copied = parent->by_descent;
  if (!parent->by_descent)
    return 0;
  parent->duplicates++;
  label *child =
      make_label(make_id(parent->id, &parent->duplicates, sizeof parent->duplicates), true);
  *(label **)copy = child;
  return child == NULL;
}

static int forget(mla_mpi_handle comm, int keyval, void *value, void *state) {
  (void)comm, (void)keyval, (void)state;
  label *gone = value;
  mla_error still_in_use = {0};
  if (gone->by_descent && gone->opened && !mla_mpi_is_finalized())
    mla_channel_close(gone->id, &still_in_use);
  free(gone);
  return 0;
}

static label *attach(mla_mpi_handle comm, int64_t id, bool by_descent, mla_error *error) {
  label *made = make_label(id, by_descent);
  if (!made)
    mla_fail(error, MESHLA_ERROR_MEMORY, "out of host memory");
  else if (mla_called(mla_calls.set_attribute(comm, key, made), "MPI_Comm_set_attr", error))
    return made;
  free(made);
  return NULL;
}

bool mla_start_identities(mla_post *post, mla_mpi_handle parent, mla_error *error) {
  world_post = post;
  world_parent = parent;
  return mla_called(mla_calls.create_keyval(inherit, forget, &key, NULL), "MPI_Comm_create_keyval",
                    error) &&
         attach(mla_calls.base->world, make_id(0, NULL, 0), true, error);
}

/* `members` has room for twice the size. */
static bool list_members(mla_mpi_handle comm, int size, int *members, mla_error *error) {
  const mla_mpi *mpi = mla_calls.base;
  int *ranks = members + size;
  for (int i = 0; i < size; i++)
    ranks[i] = i;
  mla_mpi_handle group = 0, world = 0;
  mpi->comm_group(comm, &group);
  mpi->comm_group(mpi->world, &world);
  const int result = mla_calls.translate_ranks(group, size, ranks, world, members);
  mpi->group_free(&group);
  mpi->group_free(&world);
  for (int i = 0; i < size && result == 0; i++) {
    if (members[i] == MLA_MPI_UNDEFINED)
      return mla_fail(error, MESHLA_ERROR_ARGUMENT,
                      "this communicator holds processes from outside MPI_COMM_WORLD. Pass "
                      "meshla.Comm.from_mpi(comm) in its place");
  }
  return mla_called(result, "MPI_Group_translate_ranks", error);
}

static bool find(mla_mpi_handle comm, mla_channel_facts *facts, mla_error *error) {
  mla_channel channel = {.post = world_post, .parent = world_parent};
  label *known = NULL;
  int found = 0;
  if (!mla_called(mla_calls.get_attribute(comm, key, (void *)&known, &found), "MPI_Comm_get_attr",
                  error))
    return false;
  mla_calls.base->comm_rank(comm, &channel.rank);
  mla_calls.base->comm_size(comm, &channel.size);
  if (!found || !known->opened) {
    const size_t bytes = (size_t)channel.size * sizeof(int);
    channel.members = malloc(2 * bytes);
    if (!channel.members)
      return mla_fail(error, MESHLA_ERROR_MEMORY, "out of host memory");
    if (list_members(comm, channel.size, channel.members, error) && !found)
      known = attach(comm, make_id(1, channel.members, bytes), false, error);
    if (!mla_ok(error) || !known) {
      free(channel.members);
      return false;
    }
    channel.id = known->id;
    known->opened = mla_channel_open(channel, error);
  }
  *facts = (mla_channel_facts){known->id, channel.rank, channel.size};
  return known->opened;
}

meshla_status meshla_private_find_channel(const void *mpi_comm, mla_channel_facts *facts) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  mla_error error = {0};
  pthread_mutex_lock(&lock);
  if (world_post)
    find(mla_mpi_handle_at(mpi_comm), facts, &error);
  else
    mla_fail(&error, MESHLA_ERROR_UNAVAILABLE,
             "meshla.mpi was imported without MPI. Import mpi4py.MPI before it, or pass "
             "meshla.Comm.from_mpi(comm)");
  pthread_mutex_unlock(&lock);
  return mla_publish(&error);
}
