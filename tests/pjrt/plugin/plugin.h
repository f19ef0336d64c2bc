// What the stand-in plugin's files share.
#ifndef FERRY_TESTS_PJRT_PLUGIN_PLUGIN_H
#define FERRY_TESTS_PJRT_PLUGIN_PLUGIN_H

#include "pjrt/plugin/controls.h"

struct PJRT_Error {
  PJRT_Error_Code code;
  char message[1024];
};

// Every event is ready by the time that it is handed out.
struct PJRT_Event {
  PJRT_Error *error;
};

struct PJRT_Device {
  int index;
};

struct PJRT_Buffer {
  void *data;
  int external_references;
  void (*on_delete)(void *data, void *context);
  void *context;
  const PJRT_Device *device;
  int64_t length;
};

struct PJRT_Executable {
  bool is_empty;
  size_t length;   // Of its vector.
  size_t replicas; // 0: it runs on any one device.
  char text[4096];
};

struct PJRT_LoadedExecutable {
  PJRT_Executable program;
};

extern plugin_controls controls;
extern PJRT_Device *const devices[2];

// Zeroed memory that counts as a live object. The second accepts null.
void *create_object(size_t bytes);
void destroy_object(void *object);

PJRT_Error *create_error(PJRT_Error_Code code, const char *message, size_t bytes);
PJRT_Error *refuse(PJRT_Error_Code code, const char *message);

// Counts a call, and fails it if its turn has come or its struct is too small.
PJRT_Error *admit(const char *function, size_t given_bytes, size_t wanted_bytes);
#define ADMIT(function) admit(#function, args->struct_size, function##_Args_STRUCT_SIZE)
#define ENTER(function)                                                                            \
  do {                                                                                             \
    PJRT_Error *refusal = ADMIT(function);                                                         \
    if (refusal != NULL) {                                                                         \
      return refusal;                                                                              \
    }                                                                                              \
  } while (0)

int xla_ordinal(const PJRT_Device *device);
int hardware_id(const PJRT_Device *device);

// Each fills its part of the function table.
void list_program_functions(PJRT_Api *api);
void list_execution_functions(PJRT_Api *api);
void list_buffer_queries(PJRT_Api *api);

#endif
