// An invocation is what a function sees of a call. It is laid out once, and reused for each call.
//
// A call goes through three steps: the slots are pointed at the program's memory, the function is
// run, and the results are put into the device's form. Between the first two the views and stored
// sizes may be moved to staging memory.
#ifndef FY_CALLBACK_INVOCATION_H
#define FY_CALLBACK_INVOCATION_H

#include "callback/function.h"
#include "callback/signature.h"
#include "callback/slot.h"
#include "value/check.h"

typedef struct fy_invocation {
  ferry_call call;
  fy_signature *signature;
  bool is_plain; // Both shapes are plain, so a call only has to point the views at their memory.
  bool has_packed_leaves;
  size_t slot_count; // The operands, then the results, in each of the lists below.
  size_t dim_count;
  fy_slot *slots;
  ferry_view *views;
  int64_t *live;        // Every slot's sizes, and then every slot's strides.
  ferry_region *staged; // Where each slot's image and sizes are staged, for a call on a stream.
  size_t *least_bytes;  // What a static leaf's region must hold.

  void **plain_data; // The arguments of a plain callback.
  int64_t *plain_dims;
  fy_slot **alias_table; // Operands by address, with open addressing.
  size_t alias_table_size;

  struct fy_kernel_run *kernel_run; // Null unless a kernel is running.
} fy_invocation;

// Retains the signature. Null when memory runs out.
fy_invocation *fy_invocation_create(fy_signature *signature);

// Accepts null.
void fy_invocation_destroy(fy_invocation *invocation);

static inline fy_slot *fy_invocation_results(const fy_invocation *invocation) {
  return invocation->slots + invocation->call.operand_count;
}

FERRY_CHECKED ferry_error *fy_invocation_check_and_place(fy_invocation *invocation,
                                                         const ferry_region *operands,
                                                         size_t operand_count,
                                                         const ferry_region *results,
                                                         size_t result_count);

// Points plain slots from `first` at their regions. False if the regions need the full checks.
static inline bool fy_invocation_point(fy_invocation *invocation, size_t first,
                                       const ferry_region *regions, size_t count) {
  ferry_view *views = invocation->views + first;
  const size_t *least_bytes = invocation->least_bytes + first;
  for (size_t i = 0; i < count; i++) {
    if (regions == NULL || !fy_region_holds(&regions[i], least_bytes[i])) {
      return false;
    }
    views[i].data = regions[i].data;
  }
  return true;
}

// Checks the regions, and points the slots at them.
static inline FERRY_CHECKED ferry_error *
fy_invocation_place(fy_invocation *invocation, ferry_device *device, const ferry_region *operands,
                    size_t operand_count, const ferry_region *results, size_t result_count) {
  ferry_call *call = &invocation->call;
  call->device = device;
  bool is_done = invocation->is_plain && operand_count == call->operand_count &&
                 result_count == call->result_count &&
                 fy_invocation_point(invocation, 0, operands, operand_count) &&
                 fy_invocation_point(invocation, operand_count, results, result_count);
  return is_done ? NULL
                 : fy_invocation_check_and_place(invocation, operands, operand_count, results,
                                                 result_count);
}

// Sets each result's `alias` to the operand that shares its memory, if there is one.
void fy_invocation_find_aliases(fy_invocation *invocation);

// Reads the operands' stored sizes, calls the function, and leaves whole images and stored sizes
// for the results, apart from the tails of padded ones. The CPU must be able to address the stored
// sizes and, unless the function is a kernel, the views.
FERRY_CHECKED ferry_error *fy_invocation_run(fy_invocation *invocation,
                                             const ferry_function *function);

#endif
