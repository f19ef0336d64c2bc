// These functions cover as much of the protocol buffer wire format as XLA's compile options and
// shapes need.
#ifndef FY_XLA_PJRT_PROTO_H
#define FY_XLA_PJRT_PROTO_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
  FY_PROTO_MAX_VARINT_BYTES = 10
};

// This is the part of a message that is still unread.
typedef struct fy_proto {
  const uint8_t *data;
  size_t bytes;
} fy_proto;

// Returns whether every field of the message is complete. The functions below stop at the first
// field that is not.
bool fy_proto_is_whole(fy_proto message);

// Moves past the next field of that number, and gives its encoded value. Returns false if there is
// no such field.
bool fy_proto_next(fy_proto *message, uint64_t number, fy_proto *out_value);

// Returns the value of the first field of that number, or an empty value.
fy_proto fy_proto_find(fy_proto message, uint64_t number);

// Returns how many integers a field holds, packed or not, and stores the first `capacity` of them.
size_t fy_proto_integers(fy_proto message, uint64_t number, int64_t *out_values, size_t capacity);

// Returns an integer field's value, or 0 if it is absent.
int64_t fy_proto_integer(fy_proto message, uint64_t number);

// These two write a field and return its end.
uint8_t *fy_proto_put_integer(uint8_t *at, uint64_t number, uint64_t value);
uint8_t *fy_proto_put_message(uint8_t *at, uint64_t number, fy_proto value);

// Turns the fields that have just been written, from `start` to `end`, into one message of that
// number, and returns its end.
uint8_t *fy_proto_enclose(uint8_t *start, const uint8_t *end, uint64_t number);

#endif
