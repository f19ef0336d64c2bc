// A plugin's buffer that shares its memory with a ferry buffer, in either direction.
//
// A result's memory belongs to the plugin, and its ferry buffer holds one reference to the array.
// So an execution that holds the only reference knows that nobody else can see the memory, and only
// then may the program overwrite it.
#ifndef FY_XLA_PJRT_ARRAY_H
#define FY_XLA_PJRT_ARRAY_H

#include "xla/pjrt/client.h"

typedef struct fy_array {
  atomic_size_t references;
  ferry_pjrt_client *client;
  PJRT_Buffer *handle;
  bool is_held_in_place;       // The plugin may neither move nor reuse a result's memory.
  const ferry_buffer *wrapper; // A result's ferry buffer, by which it is found.
  ferry_buffer *viewed;        // The owner of a view's memory.
} fy_array;

// Takes `handle`, a ready result of that shape.
FERRY_CHECKED ferry_error *fy_array_wrap_result(ferry_pjrt_client *client, size_t lane,
                                                const ferry_shape *shape, PJRT_Buffer *handle,
                                                ferry_buffer **out_buffer);

// One leaf of `buffer` as the plugin sees it: the result that it came from, or else a view.
FERRY_CHECKED ferry_error *fy_array_for_leaf(ferry_pjrt_client *client, size_t lane,
                                             ferry_buffer *buffer, size_t leaf,
                                             fy_array **out_array);

// Gives the memory up to the next program if nobody else can see it, and tells whether it did.
bool fy_array_try_donate(fy_array *array);

// Accepts null.
void fy_array_release(fy_array *array);

#endif
