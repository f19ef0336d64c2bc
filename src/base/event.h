// The event operations that libferry needs beyond the public calls.
#ifndef FY_BASE_EVENT_H
#define FY_BASE_EVENT_H

#include "ferry/wait.h"

ferry_event *fy_event_retain(ferry_event *event);

#endif
