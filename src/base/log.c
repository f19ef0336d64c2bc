#include <stdarg.h>
#include <stdio.h>

#include "base/error.h"
#include "base/mutex.h"

static fy_mutex hook_mutex = FY_MUTEX_INIT;
static ferry_log_fn *hook;
static void *hook_context;

void ferry_log_set_hook(ferry_log_fn *log, void *context) {
  fy_lock(&hook_mutex);
  hook = log;
  hook_context = context;
  fy_unlock(&hook_mutex);
}

void fy_warn(const char *format, ...) {
  fy_lock(&hook_mutex);
  ferry_log_fn *log = hook;
  void *context = hook_context;
  fy_unlock(&hook_mutex);
  if (log == NULL) {
    return;
  }

  char message[1024];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  log(context, message);
}
