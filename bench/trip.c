#include "trip.h"

#include <string.h>

trip trip_from_cargo(cargo *load, bool uploads) {
  return (trip){load, uploads, load->buffer,
                .host = uploads ? load->source_views[0] : load->destination_views[0]};
}

trip trip_from(const host_memory *memory, cargo *load, bool uploads) {
  trip self = trip_from_cargo(load, uploads);
  self.host.data = memcpy(memory->data, load->source, load->bytes);
  if (memory->is_pinned) {
    self.in_place = (places){1, .each = {{memory->data, memory->bytes}}};
  }
  return self;
}

void trip_queue_raw(void *context) {
  const trip *self = context;
  void *device = self->load->regions[0].data;
  if (self->uploads) {
    raw_copy(self->load->rig, RAW_UPLOAD, device, self->host.data, self->load->bytes);
  } else {
    raw_copy(self->load->rig, RAW_DOWNLOAD, self->host.data, device, self->load->bytes);
  }
}

void trip_by_raw(void *context) {
  const trip *self = context;
  trip_queue_raw(context);
  raw_wait(self->load->rig);
}

void trip_by_ferry(void *context) {
  const trip *self = context;
  must(self->uploads
           ? ferry_buffer_upload(self->buffer, self->load->stream, &self->host, 1)
           : ferry_buffer_download(self->buffer, self->load->stream, &self->host, 1, NULL));
}

outcome trip_outcome(const trip *self) {
  if (self->uploads) {
    return cargo_on_device(self->load);
  }
  outcome result = cargo_on_host(self->load);
  result.actual = self->host.data;
  return result;
}

subject trip_subject(const char *name, void (*run)(void *context), trip *self) {
  return (subject){name, run, self, trip_outcome(self), .in_place = &self->in_place};
}

const char *trip_verb(bool uploads) {
  return uploads ? "upload" : "download";
}
