// An array is a plugin's buffer that shares its memory with a ferry buffer. It is a result, whose
// memory the plugin owns, a buffer that is borrowed from the caller, or a view of memory that the
// ferry buffer owns.
//
// A result's ferry buffer holds one reference to the array. So an execution that holds the only
// reference knows that nobody else can see the memory, and only then may the program overwrite it.
#ifndef FY_XLA_PJRT_ARRAY_H
#define FY_XLA_PJRT_ARRAY_H

#include "xla/pjrt/client.h"

typedef struct fy_array {
  atomic_size_t references;
  ferry_pjrt_client *client;
  PJRT_Buffer *handle;
  bool is_held_in_place;          // The plugin may neither move nor reuse the memory.
  bool is_borrowed;               // The handle is the caller's.
  ferry_pjrt_wrap_options lender; // It says whom to tell once a borrowed handle is free again.
  const ferry_buffer *wrapper;    // All but views are looked up by this ferry buffer.
  ferry_buffer *viewed;           // This buffer owns a view's memory.
} fy_array;

// Returns FERRY_TYPE_INVALID for a type that ferry lacks.
ferry_type fy_array_type(PJRT_Buffer_Type type);

// Makes a ferry buffer over `handle`, which is ready and has that shape. With no `lender` the
// buffer owns `handle`, and a failure destroys it.
FERRY_CHECKED ferry_error *fy_array_wrap(ferry_pjrt_client *client, size_t lane,
                                         const ferry_shape *shape, PJRT_Buffer *handle,
                                         const ferry_pjrt_wrap_options *lender,
                                         ferry_buffer **out_buffer);

// Gives the array for one leaf of `buffer`: the one that the buffer wraps, or else a new view.
FERRY_CHECKED ferry_error *fy_array_for_leaf(ferry_pjrt_client *client, size_t lane,
                                             ferry_buffer *buffer, size_t leaf,
                                             fy_array **out_array);

// Lets the next program overwrite the memory if nobody else can see it, and returns whether it may.
bool fy_array_try_donate(fy_array *array);

// Accepts null.
void fy_array_release(fy_array *array);

#endif
