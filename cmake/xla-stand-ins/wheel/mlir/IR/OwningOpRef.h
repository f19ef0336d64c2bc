// Enough of MLIR's header for XLA's to compile. Nothing that ferry calls uses the type, and its
// members have no bodies, so that none can take the place of XLA's own.
#pragma once

namespace mlir {
template <typename Op> class OwningOpRef {
public:
  OwningOpRef();
  OwningOpRef(OwningOpRef &&other) noexcept;
  OwningOpRef &operator=(OwningOpRef &&other) noexcept;
  ~OwningOpRef();
  Op operator*() const;
  Op get() const;
};
} // namespace mlir
