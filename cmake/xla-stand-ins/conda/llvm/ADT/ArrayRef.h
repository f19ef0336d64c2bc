// Enough of LLVM's header for XLA's to compile. Nothing that ferry calls uses the type.
#pragma once

#include "absl/types/span.h"

namespace llvm {
template <typename T> using ArrayRef = absl::Span<const T>;
} // namespace llvm
