#include "channel/perform.h"

#include "channel/exchange.h"
#include "channel/logbook.h"
#include "channel/over_mpi.h"
#include "channel/over_nccl.h"
#include "channel/staging.h"

static bool is_on_nccls_gpu(const mla_channel *channel, const mla_shipment *s) {
  if (!s->gpu)
    return mla_fail(s->error, MESHLA_ERROR_ARGUMENT,
                    "NCCL cannot carry arrays that are on the CPU. Put them on the communicator's "
                    "GPU, or use meshla.Comm.from_mpi");
  const int ordinal = s->gpu->ordinal();
  return ordinal == channel->ordinal ||
         mla_fail(s->error, MESHLA_ERROR_ARGUMENT,
                  "this communicator works on GPU %d, but the array is on GPU %d. Move the array, "
                  "or use a meshla.Comm for each GPU",
                  channel->ordinal, ordinal);
}

static bool with_nccl_alone(const mla_channel *channel, mla_shipment *s) {
  const mla_request *r = s->request;
  const bool collective = mla_is_collective(r);
  if (collective ? !mla_nccl_can(r)
                 : r->source == MLA_ANY || r->send_tag > 0 || r->receive_tag > 0 || r->status)
    return mla_fail(
        s->error, MESHLA_ERROR_UNAVAILABLE,
        "NCCL has no scan, tags, ANY_SOURCE or status, and reduces neither 16-bit "
        "integers nor by bits. Use meshla.Comm.from_mpi, which picks NCCL where it can");
  return is_on_nccls_gpu(channel, s) &&
         (collective
              ? mla_collect_over_nccl(channel, s)
              : mla_exchange_over_nccl(channel, s, r->dest, r->source, mla_bytes_written(r)));
}

static bool route(mla_channel *channel, mla_shipment *s) {
  const mla_request *r = s->request;
  if (mla_is_collective(r) && r->count == 0 && r->operation != MLA_BARRIER)
    return true;
  if (!channel->post)
    return with_nccl_alone(channel, s);
  if (!mla_is_collective(r))
    return mla_exchange_by_post(channel, s);
  if (r->size == 1)
    return mla_copy_bytes(s, s->to, s->from, mla_bytes_written(r));
  if (!mla_channel_connect(channel, s->error))
    return false;
  if ((r->options & MLA_WITHOUT_NCCL) || r->operation == MLA_BARRIER)
    return mla_collect_over_mpi(channel, s);
  const bool undecided =
      channel->nccl_state == MLA_UNMET || (channel->nccl_state == MLA_UNDECIDED && s->gpu);
  if (undecided && !mla_decide_on_nccl(channel, s))
    return false;
  if (s->gpu && channel->nccl && mla_nccl_can(r))
    return is_on_nccls_gpu(channel, s) && mla_collect_over_nccl(channel, s);
  return mla_collect_over_mpi(channel, s);
}

bool mla_perform(const mla_request *request, meshla_device_kind kind, void *stream,
                 const void *from, void *to, mla_error *error) {
  mla_shipment shipment = {request, from, to, NULL, stream, error, MLA_ON_CPU};
  if (kind == MESHLA_CUDA)
    shipment.gpu = mla_gpu_streams(error);
  mla_channel *channel = mla_ok(error) ? mla_channel_take(request, error) : NULL;
  if (!channel)
    return false;
  const bool logged = request->options & MLA_LOGGED;
  const mla_log_entry entry = logged ? mla_log_start(&shipment) : (mla_log_entry){0};
  route(channel, &shipment);
  if (logged)
    mla_log_end(&shipment, entry);
  if (shipment.route == MLA_BY_PINNED && !error->disconnected)
    mla_trim_staging(channel);
  mla_channel_give_back(channel, error->disconnected);
  return mla_ok(error);
}

meshla_status meshla_private_perform(const mla_request *request, meshla_device_kind kind,
                                     void *stream, const void *from, void *to) {
  mla_error error = {0};
  if (!mla_request_is_sound(request))
    mla_fail(
        &error, MESHLA_ERROR_ARGUMENT,
        "an argument is out of range. Call this operator through its function in meshla.torch");
  else
    mla_perform(request, kind, stream, mla_elements_read(request) < 0 ? NULL : from,
                mla_elements_written(request) < 0 ? NULL : to, &error);
  return mla_publish(&error);
}
