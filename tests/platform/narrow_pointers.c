// A program that links narrow_pointers sees every platform with the pointer size that the generator
// found for 32-bit nvptx.
#include "ferry/manager.h"
#include "pointer_bytes.h"

// The linker's --wrap chooses the symbol.
int32_t
narrow_pointer_bytes(ferry_platform platform) __asm__("__wrap_ferry_platform_pointer_bytes");

int32_t narrow_pointer_bytes(ferry_platform platform) {
  (void)platform;
  return FY_POINTER_BYTES_CUDA;
}
