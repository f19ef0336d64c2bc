// Enough of LLVM's header for XLA's to compile. Nothing that ferry calls uses the type.
#pragma once

#include <vector>

namespace llvm {
template <typename T> using SmallVector = std::vector<T>;
} // namespace llvm
