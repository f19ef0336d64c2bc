// Programs that XLA's LocalClient compiles and runs on the host platform.
#ifndef FERRY_TESTS_XLA_BACKEND_PROGRAM_H
#define FERRY_TESTS_XLA_BACKEND_PROGRAM_H

#include <memory>
#include <string>
#include <vector>

#include "adapters/xla/compat.h"
#include "xla/client/local_client.h"

namespace ferry::test {

// It moves its data with the manager that is registered, which is ferry.
xla::LocalClient &Client();

// Only the older of XLA's two CPU runtimes takes a dynamic parameter, and today's XLA has lost it.
inline constexpr bool kTakesDynamicParameters = FERRY_XLA_IS_CURRENT == 0;

class Program {
public:
  // `body` is the instructions of an HLO computation. The layouts of its parameters and its root
  // are kept.
  explicit Program(const std::string &body);

  xla::ScopedShapedBuffer Run(const std::vector<const xla::ShapedBuffer *> &arguments);

  // From literals to a literal, by the client's own transfers.
  xla::Literal Call(const std::vector<const xla::Literal *> &arguments);

private:
  std::unique_ptr<xla::LocalExecutable> executable_;
};

} // namespace ferry::test

#endif
