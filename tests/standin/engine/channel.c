// Messages between streams, which may be on different devices.
#include <stdlib.h>
#include <string.h>

#include "standin/engine/state.h"

// Whichever end is queued first makes the parcel, and leaves it here for the other.
struct channel {
  size_t references;
  parcel *oldest;
  parcel *newest;
  bool holds_sends;
};

typedef struct message_task {
  task base;
  uintptr_t address;
  size_t bytes;
  reduction how;
} message_task;

channel *channel_new(void) {
  channel *route = allocate_zeroed(sizeof *route);
  route->references = 1;
  return route;
}

void parcel_release(parcel *item) {
  if (item != NULL && --item->references == 0) {
    free(item->data);
    free(item);
  }
}

static parcel *take_oldest(channel *route) {
  parcel *item = route->oldest;
  route->oldest = item->next;
  return item;
}

void channel_release(channel *route) {
  if (route != NULL && --route->references == 0) {
    while (route->oldest != NULL) {
      parcel_release(take_oldest(route));
    }
    free(route);
  }
}

parcel *channel_claim(const task *message, stream *target) {
  channel *route = message->channel;
  parcel *item;
  if (route->oldest != NULL && route->holds_sends != message->sends) {
    item = take_oldest(route);
  } else {
    item = allocate_zeroed(sizeof *item);
    item->references = 2;
    *(route->oldest == NULL ? &route->oldest : &route->newest->next) = item;
    route->newest = item;
    route->holds_sends = message->sends;
  }
  if (message->sends) {
    item->sender = target;
    item->sequence = target->queued + 1;
    wake_all(); // Whoever waits for the receive can now run the sender's stream.
  } else {
    target->last_receive = target->queued + 1;
  }
  return item;
}

static void run_send(const task *base, task_run *run) {
  const message_task *send = (const message_task *)base;
  const char *from = task_read(run, send->address, send->bytes);
  if (from != NULL) {
    run->work->parcel->data = memcpy(allocate_zeroed(send->bytes + 1), from, send->bytes);
    run->work->parcel->bytes = send->bytes;
  }
}

static void run_receive(const task *base, task_run *run) {
  const message_task *receive = (const message_task *)base;
  const parcel *item = run->work->parcel;
  if (item->data == NULL || item->bytes != receive->bytes) {
    task_fail(run, "its peer sent another number of bytes");
    return;
  }
  char *to = task_write(run, receive->address, receive->bytes);
  if (to != NULL && receive->how.apply != NULL) {
    receive->how.apply(to, item->data, item->bytes, receive->how.type, receive->how.operation);
  } else if (to != NULL) {
    memcpy(to, item->data, item->bytes);
  }
}

static task *message_new(channel *route, bool sends, uintptr_t address, size_t bytes,
                         reduction how) {
  message_task *message = task_new(sizeof *message, "a collective", sends ? run_send : run_receive);
  *message = (message_task){message->base, address, bytes, how};
  message->base.channel = route;
  message->base.sends = sends;
  route->references++;
  return &message->base;
}

task *task_send(channel *route, uintptr_t from, size_t bytes) {
  return message_new(route, true, from, bytes, (reduction){0});
}

task *task_receive(channel *route, uintptr_t to, size_t bytes, reduction how) {
  return message_new(route, false, to, bytes, how);
}
