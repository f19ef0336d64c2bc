// The fields of a call site.
#ifndef FY_CALLBACK_SITE_H
#define FY_CALLBACK_SITE_H

#include "callback/invocation.h"

struct ferry_call_site {
  fy_invocation *invocation;
  fy_link link;
  bool is_busy;
};

// Runs a host callback on regions that lie in host memory, whatever the device.
FERRY_CHECKED ferry_error *fy_call_site_run_on_host(ferry_call_site *site, ferry_device *device,
                                                    const ferry_region *operands,
                                                    const ferry_region *results);

#endif
