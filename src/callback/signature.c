#include "callback/signature.h"

#include <inttypes.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "base/sized.h"
#include "callback/function.h"
#include "value/check.h"

static size_t data_bytes(const ferry_constant *constant) {
  size_t element_bytes = ((size_t)ferry_type_bits((ferry_type)constant->type) + 7) / 8;
  return fy_saturating_multiply(constant->count, element_bytes);
}

// Says what is wrong with the constant, or gives null.
static const char *find_fault(const ferry_constant *constant) {
  if (constant->kind < FERRY_CONSTANT_SCALAR || constant->kind > FERRY_CONSTANT_STRING) {
    return "is of no known kind";
  }
  if (ferry_type_bits((ferry_type)constant->type) == 0) {
    return "has no element type";
  }
  if (constant->kind == FERRY_CONSTANT_STRING && constant->type != FERRY_TYPE_U8) {
    return "is a string, but its type is not u8";
  }
  if (constant->kind == FERRY_CONSTANT_SCALAR && constant->count != 1) {
    return "is a scalar, but its count is not 1";
  }
  return constant->data == NULL && constant->count > 0 ? "has null data" : NULL;
}

static ferry_error *check_constants(const ferry_call_site_options *options) {
  for (size_t i = 0; i < options->constant_count; i++) {
    if (options->constants == NULL || options->constants[i].name == NULL) {
      return fy_error(FERRY_INVALID_ARGUMENT, "constant %zu, or its name, is null", i);
    }
    const char *fault = find_fault(&options->constants[i]);
    if (fault != NULL) {
      return fy_error(FERRY_INVALID_ARGUMENT, "the constant \"%.64s\" %s",
                      options->constants[i].name, fault);
    }
  }
  return NULL;
}

// The space for `bytes` and a zero byte, such that what follows is aligned for any element.
static size_t padded_size(size_t bytes) {
  return fy_saturating_add(bytes, alignof(max_align_t)) & ~(alignof(max_align_t) - 1);
}

static void *append(char **next, const void *data, size_t bytes) {
  char *copy = *next;
  *next += padded_size(bytes);
  return bytes > 0 ? memcpy(copy, data, bytes) : copy;
}

// A signature with only its name and constants, or null when memory runs out.
static fy_signature *allocate(const ferry_call_site_options *options) {
  size_t head_bytes =
      padded_size(sizeof(fy_signature) + options->constant_count * sizeof(ferry_constant));
  size_t bytes = head_bytes + padded_size(strlen(options->function));
  for (size_t i = 0; i < options->constant_count; i++) {
    bytes = fy_saturating_add(bytes, padded_size(strlen(options->constants[i].name)));
    bytes = fy_saturating_add(bytes, padded_size(data_bytes(&options->constants[i])));
  }
  fy_signature *signature = bytes <= PTRDIFF_MAX ? calloc(1, bytes) : NULL;
  if (signature == NULL) {
    return NULL;
  }
  atomic_init(&signature->references, 1);
  char *next = (char *)signature + head_bytes;
  signature->name = append(&next, options->function, strlen(options->function));
  signature->constant_count = options->constant_count;
  for (size_t i = 0; i < options->constant_count; i++) {
    ferry_constant *constant = &signature->constants[i];
    *constant = options->constants[i];
    constant->name = append(&next, constant->name, strlen(constant->name));
    constant->data = append(&next, constant->data, data_bytes(constant));
  }
  return signature;
}

static ferry_error *keep_shape(const ferry_shape *given, ferry_shape **out_shape) {
  if (given == NULL) {
    FY_TRY(ferry_shape_create_tuple(NULL, 0, out_shape));
  } else {
    *out_shape = ferry_shape_retain(given);
  }
  return fy_check_shape(*out_shape);
}

// A kernel's elements stay on the device, so only sizes are staged for it.
static size_t staging_bytes(const fy_signature *signature, const ferry_shape *shape) {
  if (signature->kind == FERRY_CALL_DEVICE) {
    return shape->dynamic_leaf_count > 0 ? shape->dim_count * sizeof(int32_t) : 0;
  }
  return fy_align_up(fy_offsets_of(shape)->payload_bytes, FY_CACHE_LINE);
}

static ferry_error *fill(fy_signature *signature, const ferry_call_site_options *options) {
  if (options->kind > FERRY_CALL_DEVICE) {
    return fy_error(FERRY_INVALID_ARGUMENT,
                    "the kind is %" PRIu64 "; it must be 0 (host), 1 (deferred) or 2 (device)",
                    options->kind);
  }
  if (options->timeout_ns < FERRY_FOREVER) {
    return fy_error(FERRY_INVALID_ARGUMENT,
                    "the call site's timeout is %" PRId64
                    " ns; it must be positive, or 0 or -1 to wait for ever",
                    options->timeout_ns);
  }
  signature->kind = (ferry_call_kind)options->kind;
  signature->timeout_ns = options->timeout_ns ? options->timeout_ns : FERRY_FOREVER;
  signature->cancel = options->cancel;
  FY_TRY(keep_shape(options->operand_shape, &signature->operand_shape));
  FY_TRY(keep_shape(options->result_shape, &signature->result_shape));
  if (signature->kind == FERRY_CALL_DEFERRED && signature->result_shape->leaf_count > 0) {
    return fy_error(FERRY_INVALID_ARGUMENT, "a deferred call can have no results, but these are %s",
                    fy_shape_brief(signature->result_shape).text);
  }
  signature->results_offset = staging_bytes(signature, signature->operand_shape);
  signature->staging_bytes = fy_saturating_add(signature->results_offset,
                                               staging_bytes(signature, signature->result_shape));
  return fy_allocator_read(options->scratch_allocator, &signature->allocator);
}

ferry_error *fy_signature_create(const ferry_call_site_options *options,
                                 fy_signature **out_signature) {
  ferry_call_site_options known;
  FY_TRY(fy_sized_read("ferry_call_site_options", &known, sizeof known, options));
  FY_TRY(fy_function_check_name(known.function));
  FY_TRY(check_constants(&known));
  fy_signature *signature = allocate(&known);
  if (signature == NULL) {
    return fy_out_of_memory();
  }
  ferry_error *error = fill(signature, &known);
  if (error != NULL) {
    error = fy_signature_explain(signature, error);
    fy_signature_release(signature);
    return error;
  }
  *out_signature = signature;
  return NULL;
}

fy_signature *fy_signature_retain(fy_signature *signature) {
  atomic_fetch_add_explicit(&signature->references, 1, memory_order_relaxed);
  return signature;
}

void fy_signature_release(fy_signature *signature) {
  if (atomic_fetch_sub(&signature->references, 1) == 1) {
    ferry_shape_release(signature->operand_shape);
    ferry_shape_release(signature->result_shape);
    free(signature);
  }
}

ferry_error *fy_signature_explain(const fy_signature *signature, ferry_error *error) {
  return fy_error_wrap(error, "calling \"%s\"", signature->name);
}
