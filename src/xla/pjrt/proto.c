#include "xla/pjrt/proto.h"

#include <string.h>

enum wire_type {
  VARINT = 0,
  FIXED_64 = 1,
  DELIMITED = 2,
  FIXED_32 = 5,
};

static bool take_varint(fy_proto *from, uint64_t *out_value) {
  uint64_t value = 0;
  for (size_t i = 0; i < from->bytes && i < FY_PROTO_MAX_VARINT_BYTES; i++) {
    value |= (uint64_t)(from->data[i] & 0x7F) << (7 * i);
    if (from->data[i] < 0x80) {
      *from = (fy_proto){from->data + i + 1, from->bytes - i - 1};
      *out_value = value;
      return true;
    }
  }
  return false;
}

// Moves to the start of a value, and gives its size.
static bool measure_value(fy_proto *from, uint64_t wire_type, uint64_t *out_bytes) {
  if (wire_type == DELIMITED) {
    return take_varint(from, out_bytes);
  }
  if (wire_type == VARINT) {
    fy_proto rest = *from;
    bool is_whole = take_varint(&rest, out_bytes);
    *out_bytes = from->bytes - rest.bytes;
    return is_whole;
  }
  *out_bytes = wire_type == FIXED_64 ? 8 : 4;
  return wire_type == FIXED_64 || wire_type == FIXED_32;
}

static bool take_field(fy_proto *message, uint64_t *out_number, fy_proto *out_value) {
  fy_proto rest = *message;
  uint64_t key;
  uint64_t bytes;
  if (!take_varint(&rest, &key) || !measure_value(&rest, key & 7, &bytes) || bytes > rest.bytes) {
    return false;
  }
  *out_number = key >> 3;
  *out_value = (fy_proto){rest.data, bytes};
  *message = (fy_proto){rest.data + bytes, rest.bytes - bytes};
  return true;
}

bool fy_proto_is_whole(fy_proto message) {
  uint64_t number;
  fy_proto value;
  while (take_field(&message, &number, &value)) {
  }
  return message.bytes == 0;
}

bool fy_proto_next(fy_proto *message, uint64_t number, fy_proto *out_value) {
  uint64_t found;
  while (take_field(message, &found, out_value)) {
    if (found == number) {
      return true;
    }
  }
  return false;
}

fy_proto fy_proto_find(fy_proto message, uint64_t number) {
  fy_proto value;
  return fy_proto_next(&message, number, &value) ? value : (fy_proto){0};
}

size_t fy_proto_integers(fy_proto message, uint64_t number, int64_t *out_values, size_t capacity) {
  size_t count = 0;
  for (fy_proto run; fy_proto_next(&message, number, &run);) {
    for (uint64_t value; take_varint(&run, &value); count++) {
      if (count < capacity) {
        out_values[count] = (int64_t)value;
      }
    }
  }
  return count;
}

int64_t fy_proto_integer(fy_proto message, uint64_t number) {
  int64_t value = 0;
  fy_proto_integers(message, number, &value, 1);
  return value;
}

static uint8_t *put_varint(uint8_t *at, uint64_t value) {
  for (; value >= 0x80; value >>= 7) {
    *at++ = (uint8_t)(value | 0x80);
  }
  *at++ = (uint8_t)value;
  return at;
}

uint8_t *fy_proto_put_integer(uint8_t *at, uint64_t number, uint64_t value) {
  return put_varint(put_varint(at, number << 3 | VARINT), value);
}

uint8_t *fy_proto_put_message(uint8_t *at, uint64_t number, fy_proto value) {
  at = put_varint(put_varint(at, number << 3 | DELIMITED), value.bytes);
  memcpy(at, value.data, value.bytes);
  return at + value.bytes;
}

uint8_t *fy_proto_enclose(uint8_t *start, const uint8_t *end, uint64_t number) {
  size_t bytes = (size_t)(end - start);
  uint8_t head[2 * FY_PROTO_MAX_VARINT_BYTES];
  size_t head_bytes = (size_t)(put_varint(put_varint(head, number << 3 | DELIMITED), bytes) - head);
  memmove(start + head_bytes, start, bytes);
  memcpy(start, head, head_bytes);
  return start + head_bytes + bytes;
}
