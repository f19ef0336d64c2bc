// The least that a plain callback can do and still be checked: pass on the first int32.
#include <stdint.h>

int32_t pass_first(void *const *operands, void *const *results, const int64_t *dims);

int32_t pass_first(void *const *operands, void *const *results, const int64_t *dims) {
  (void)dims;
  *(int32_t *)results[0] = *(const int32_t *)operands[0];
  return 0;
}
