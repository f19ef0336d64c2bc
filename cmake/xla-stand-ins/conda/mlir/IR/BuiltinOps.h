// Enough of MLIR's header for XLA's to compile. Nothing that ferry calls uses the type.
#pragma once

namespace mlir {
class ModuleOp {};
} // namespace mlir
