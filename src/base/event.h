// The event operations that libferry needs beyond the public calls.
#ifndef FY_BASE_EVENT_H
#define FY_BASE_EVENT_H

#include "ferry/wait.h"

// Makes a transfer's event, which ferry_event_complete leaves alone. It has two references: one for
// the caller, and one for the transfer.
FERRY_CHECKED ferry_error *fy_event_create_for_transfer(ferry_event **out_event);

// Completes any event. Accepts null.
void fy_event_complete(ferry_event *event, const ferry_error *error);

#endif
