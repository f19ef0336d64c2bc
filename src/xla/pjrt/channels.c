#include "xla/pjrt/channels.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "ferry/xla.h"
#include "xla/pjrt/transfers.h"

// This lists the channels of one direction, for each device in turn.
typedef struct port_list {
  size_t count; // Each device has this many.
  fy_port *ports;
} port_list;

struct fy_launch_channels {
  fy_watch watch;
  size_t device_count;
  ferry_channels **calls;
  size_t call_count; // It counts the calls of all the devices.
  port_list sent;
  port_list received;
  PJRT_SendCallbackInfo *sends;
  PJRT_RecvCallbackInfo *receives;
  PJRT_SendCallbackInfo **send_rows;
  PJRT_RecvCallbackInfo **receive_rows;
};

static void close_all(void *context, const ferry_error *reason) {
  fy_launch_channels *self = context;
  for (size_t i = 0; i < self->call_count; i++) {
    ferry_channels_close(self->calls[i], reason);
  }
}

static ferry_error *check_request(const ferry_pjrt_executable *executable,
                                  const ferry_pjrt_execute_options *options) {
  if (options->channels == NULL) {
    return fy_error(FERRY_INVALID_ARGUMENT, "the list of channels is null");
  }
  if (options->channel_timeout_ns < FERRY_FOREVER) {
    return fy_error(FERRY_INVALID_ARGUMENT,
                    "the channels' timeout is %" PRId64 " ns; only FERRY_FOREVER may be negative",
                    options->channel_timeout_ns);
  }
  if (executable->lanes == NULL) {
    return fy_error(FERRY_FAILED_PRECONDITION,
                    "plugins take channels only for a program that has its devices; compile it "
                    "with `replicas` set to 1 or more");
  }
  return NULL;
}

// Creates the channels of each call on each device. That also checks the options, so the functions
// below can trust them.
static ferry_error *create_calls(fy_launch_channels *self, const ferry_pjrt_executable *executable,
                                 const ferry_pjrt_execute_options *options) {
  self->calls = calloc(options->channels_count, self->device_count * sizeof *self->calls);
  if (self->calls == NULL) {
    return fy_out_of_memory();
  }
  for (size_t index = 0; index < self->device_count; index++) {
    ferry_device *device = ferry_pjrt_executable_device(executable, index);
    for (size_t i = 0; i < options->channels_count; i++, self->call_count++) {
      ferry_error *error =
          ferry_channels_create(device, options->channels[i], &self->calls[self->call_count]);
      if (error != NULL) {
        return fy_error_wrap(error, "channels %zu", i);
      }
    }
  }
  return NULL;
}

// Gives the IDs of one call's sends or of its receives, and returns their number.
static size_t list_ids(const ferry_channels_options *call, bool is_sent, const int64_t **out_ids) {
  const ferry_shape *shape = is_sent ? call->site->operand_shape : call->site->result_shape;
  *out_ids = is_sent ? call->operand_ids : call->result_ids;
  return shape ? ferry_shape_leaf_count(shape) : 0;
}

static int compare_ports(const void *left, const void *right) {
  const fy_port *a = left;
  const fy_port *b = right;
  return (a->id > b->id) - (a->id < b->id);
}

// Refuses a channel that two calls share. A plugin would give it to one, and the other would hang.
static ferry_error *check_distinct(port_list *way) {
  qsort(way->ports, way->count, sizeof *way->ports, compare_ports);
  for (size_t i = 1; i < way->count; i++) {
    if (way->ports[i].id == way->ports[i - 1].id) {
      return fy_error(FERRY_INVALID_ARGUMENT, "two calls use channel %" PRId64, way->ports[i].id);
    }
  }
  return NULL;
}

static ferry_error *create_ports(fy_launch_channels *self, const PJRT_Api *api,
                                 const ferry_pjrt_execute_options *options, port_list *way) {
  bool is_sent = way == &self->sent;
  const int64_t *ids;
  for (size_t i = 0; i < options->channels_count; i++) {
    way->count += list_ids(options->channels[i], is_sent, &ids);
  }
  way->ports = calloc(fy_max(way->count, 1), self->device_count * sizeof *way->ports);
  if (way->ports == NULL) {
    return fy_out_of_memory();
  }
  fy_port *next = way->ports;
  for (size_t call = 0; call < self->call_count; call++) {
    size_t count = list_ids(options->channels[call % options->channels_count], is_sent, &ids);
    for (size_t i = 0; i < count; i++) {
      *next++ = (fy_port){api, &self->watch, self->calls[call], ids[i]};
    }
  }
  return check_distinct(way);
}

// A GPU plugin finds a device's receives only if the device has sends too, so this adds a send on
// channel 0. No program uses that channel, and it would refuse the data.
static void add_idle_send(fy_launch_channels *self, const PJRT_Api *api) {
  self->sent.count = 1;
  for (size_t device = 0; device < self->device_count; device++) {
    self->sent.ports[device] = (fy_port){api, &self->watch, self->calls[0], 0};
  }
}

static ferry_error *list_callbacks(fy_launch_channels *self) {
  self->sends = calloc(self->sent.count, self->device_count * sizeof *self->sends);
  self->receives =
      calloc(fy_max(self->received.count, 1), self->device_count * sizeof *self->receives);
  self->send_rows = calloc(self->device_count, sizeof *self->send_rows);
  self->receive_rows = calloc(self->device_count, sizeof *self->receive_rows);
  if (!self->sends || !self->receives || !self->send_rows || !self->receive_rows) {
    return fy_out_of_memory();
  }
  for (size_t i = 0; i < self->device_count * self->sent.count; i++) {
    fy_port *port = &self->sent.ports[i];
    self->sends[i] = (PJRT_SendCallbackInfo){port->id, port, fy_port_send};
  }
  for (size_t i = 0; i < self->device_count * self->received.count; i++) {
    fy_port *port = &self->received.ports[i];
    self->receives[i] = (PJRT_RecvCallbackInfo){port->id, port, fy_port_receive};
  }
  for (size_t device = 0; device < self->device_count; device++) {
    self->send_rows[device] = self->sends + device * self->sent.count;
    self->receive_rows[device] = self->receives + device * self->received.count;
  }
  return NULL;
}

ferry_error *fy_launch_channels_create(const ferry_pjrt_executable *executable,
                                       const ferry_pjrt_execute_options *options,
                                       fy_launch_channels **out_channels) {
  FY_TRY(check_request(executable, options));
  fy_launch_channels *self = malloc(sizeof *self);
  if (self == NULL) {
    return fy_out_of_memory();
  }
  int64_t timeout_ns = options->channel_timeout_ns;
  *self = (fy_launch_channels){
      .watch = {.timeout_ns = timeout_ns != 0 ? timeout_ns : FERRY_XLA_DEFAULT_TIMEOUT_NS,
                .abandon = close_all,
                .context = self},
      .device_count = executable->device_count};
  *out_channels = self;
  const PJRT_Api *api = executable->client->api;
  FY_TRY(create_calls(self, executable, options));
  FY_TRY(create_ports(self, api, options, &self->sent));
  FY_TRY(create_ports(self, api, options, &self->received));
  if (self->sent.count == 0) {
    add_idle_send(self, api);
  }
  return list_callbacks(self);
}

void fy_launch_channels_destroy(fy_launch_channels *channels) {
  if (channels == NULL) {
    return;
  }
  for (size_t i = 0; i < channels->call_count; i++) {
    ferry_channels_destroy(channels->calls[i]);
  }
  free(channels->calls);
  free(channels->sent.ports);
  free(channels->received.ports);
  free(channels->sends);
  free(channels->receives);
  free(channels->send_rows);
  free(channels->receive_rows);
  free(channels);
}

ferry_error *fy_launch_channels_begin(fy_launch_channels *channels, PJRT_ExecuteOptions *options) {
  options->send_callbacks = channels->send_rows;
  options->recv_callbacks = channels->receive_rows;
  options->num_send_ops = channels->sent.count;
  options->num_recv_ops = channels->received.count;
  return fy_watch_start(&channels->watch, options->launch_id);
}

ferry_error *fy_launch_channels_end(fy_launch_channels *channels) {
  return fy_watch_stop(&channels->watch);
}
