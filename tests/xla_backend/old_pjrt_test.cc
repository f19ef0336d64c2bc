// What the PJRT client of TensorFlow 2.19 asks of the registered transfer manager, and so of ferry.
#include <memory>
#include <utility>
#include <vector>

#include "calls.h"
#include "program.h"
#include "xla/pjrt/pjrt_stream_executor_client.h"

#include "rig.h"

namespace ferry::test {
namespace {

std::unique_ptr<xla::PjRtClient> MakeClient() {
  auto state = std::make_unique<xla::LocalDeviceState>(
      rig.executor, &Client(), xla::LocalDeviceState::kSynchronous, 32, false, false);
  std::vector<std::unique_ptr<xla::PjRtStreamExecutorDevice>> devices;
  devices.push_back(std::make_unique<xla::PjRtStreamExecutorDevice>(0, std::move(state), "cpu"));
  std::vector<std::unique_ptr<xla::PjRtMemorySpace>> spaces;
  spaces.push_back(
      std::make_unique<xla::PjRtStreamExecutorMemorySpace>(0, devices[0].get(), "device", 0));
  devices[0]->AttachMemorySpace(spaces[0].get(), /*is_default=*/true);
  return std::make_unique<xla::PjRtStreamExecutorClient>("cpu", &Client(), std::move(devices), 0,
                                                         std::move(spaces), nullptr, nullptr,
                                                         /*should_stage=*/true, nullptr);
}

void LiteralsAndSizesReachFerryButHostBuffersDoNot(void **) {
  const std::unique_ptr<xla::PjRtClient> client = MakeClient();
  xla::PjRtMemorySpace *memory = client->memory_spaces().front();
  const xla::Literal value = Constant("u8[3]", "{1,2,3}");
  const xla::Literal bounded = Bounded("u8[<=4]", value);
  TakeCalls();

  const auto dynamic = assert_ok(client->BufferFromHostLiteral(bounded, memory));
  assert_ok(dynamic->GetReadyFuture().Await());
  assert_calls("upload u8[<=4]{0}");
  assert_same_text(TextOf(assert_ok(dynamic->logical_on_device_shape())), "u8[3]{0}");
  assert_calls("read sizes u8[<=4]{0}");

  const auto plain = assert_ok(client->BufferFromHostBuffer(
      value.untyped_data(), xla::U8, {3}, std::nullopt,
      xla::PjRtClient::HostBufferSemantics::kImmutableOnlyDuringCall, nullptr, memory, nullptr));
  assert_ok(plain->GetReadyFuture().Await());
  assert_calls("");
  assert_true(*assert_ok(plain->ToLiteralSync()) == value);
  assert_calls("download u8[3]{0}");
}

} // namespace

int RunOldPjrtTests() {
  const CMUnitTest tests[] = {rig_test(LiteralsAndSizesReachFerryButHostBuffersDoNot)};
  return cmocka_run_group_tests_name("old pjrt", tests, nullptr, nullptr);
}

} // namespace ferry::test
