// Just enough of the protocol buffer wire format for XLA's compile options and shapes.
#ifndef FY_XLA_PJRT_PROTO_H
#define FY_XLA_PJRT_PROTO_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
  FY_PROTO_MAX_VARINT_BYTES = 10
};

// The unread part of a message.
typedef struct fy_proto {
  const uint8_t *data;
  size_t bytes;
} fy_proto;

// Whether the message is a whole number of fields. The calls below stop at the first that is not.
bool fy_proto_is_whole(fy_proto message);

// Reads on to the next field of that number, and gives its encoded value. False if there is none.
bool fy_proto_next(fy_proto *message, uint64_t number, fy_proto *out_value);

// The first such field's value, or an empty one.
fy_proto fy_proto_find(fy_proto message, uint64_t number);

// How many integers a field holds, packed or not. The first `capacity` of them are stored.
size_t fy_proto_integers(fy_proto message, uint64_t number, int64_t *out_values, size_t capacity);

// An integer field, or 0.
int64_t fy_proto_integer(fy_proto message, uint64_t number);

// These two write a field and return its end.
uint8_t *fy_proto_put_integer(uint8_t *at, uint64_t number, uint64_t value);
uint8_t *fy_proto_put_message(uint8_t *at, uint64_t number, fy_proto value);

#endif
