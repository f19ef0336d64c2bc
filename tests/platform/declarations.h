// Assertions that ferry's declarations of a vendor's API are the vendor's.
#ifndef FERRY_TESTS_DECLARATIONS_H
#define FERRY_TESTS_DECLARATIONS_H

#include "support/check.h"

#define assert_same_type(ours, theirs) assert_true(__builtin_types_compatible_p(ours, theirs))

#define assert_same_size(ours, theirs)                                                             \
  assert_true(sizeof(ours) == sizeof(theirs) && _Alignof(ours) == _Alignof(theirs))

#define FIELD_BYTES(type, field) sizeof(((type *)NULL)->field)

#define assert_same_field(ours, our_field, theirs, their_field)                                    \
  assert_true(offsetof(ours, our_field) == offsetof(theirs, their_field) &&                        \
              FIELD_BYTES(ours, our_field) == FIELD_BYTES(theirs, their_field))

#endif
