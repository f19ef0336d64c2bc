// Checks gather and scatter against a conversion that takes one element at a time.
#ifndef FERRY_TESTS_LAYOUT_REFERENCE_H
#define FERRY_TESTS_LAYOUT_REFERENCE_H

#include "layout/layout.h"

// Every field of `spec` must be given. Returns false if any byte, in or near the image or the
// host's array, differs. The image is converted whole, and then in random stretches.
bool agrees_with_reference(const fy_layout_spec *spec, uint64_t *seed);

#endif
