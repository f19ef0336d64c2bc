#include "program.h"

#include <utility>

#include "xla/client/client_library.h"
#include "xla/hlo/parser/hlo_parser.h"

#include "rig.h"

namespace ferry::test {

xla::LocalClient &Client() {
  static xla::LocalClient *const client =
      assert_ok(xla::ClientLibrary::GetOrCreateLocalClient(rig.xla_platform));
  assert_ptr_equal(client->backend().transfer_manager(), rig.ferry);
  return *client;
}

Program::Program(const std::string &body) {
  const auto module = assert_ok(xla::ParseAndReturnUnverifiedModule("ENTRY main {" + body + "}"));
  const xla::HloComputation &entry = *module->entry_computation();
  std::vector<const xla::Shape *> parameters;
  [[maybe_unused]] bool is_dynamic = entry.root_instruction()->shape().is_dynamic();
  for (const xla::HloInstruction *parameter : entry.parameter_instructions()) {
    parameters.push_back(&parameter->shape());
    is_dynamic = is_dynamic || parameter->shape().is_dynamic();
  }
  xla::ExecutableBuildOptions options;
  options.set_result_layout(entry.root_instruction()->shape());
#if !FERRY_XLA_IS_CURRENT
  options.mutable_debug_options()->set_xla_cpu_use_thunk_runtime(!is_dynamic);
#endif
  options.mutable_debug_options()->set_xla_backend_optimization_level(0);
  const xla::XlaComputation computation(module->ToProto());
  executable_ = std::move(assert_ok(Client().Compile(computation, parameters, options)).front());
}

xla::ScopedShapedBuffer Program::Run(const std::vector<const xla::ShapedBuffer *> &arguments) {
  xla::ExecutableRunOptions options;
  options.set_stream(rig.stream.get());
  options.set_allocator(rig.allocator.get());
  options.set_intra_op_thread_pool(Client().backend().eigen_intra_op_thread_pool_device());
  return assert_ok(executable_->Run(arguments, options));
}

xla::Literal Program::Call(const std::vector<const xla::Literal *> &arguments) {
  std::vector<xla::ScopedShapedBuffer> buffers;
  std::vector<const xla::ShapedBuffer *> pointers;
  buffers.reserve(arguments.size());
  for (const xla::Literal *argument : arguments) {
    buffers.push_back(assert_ok(Client().LiteralToShapedBuffer(*argument, 0)));
    pointers.push_back(&buffers.back());
  }
  return assert_ok(Client().ShapedBufferToLiteral(Run(pointers)));
}

} // namespace ferry::test
