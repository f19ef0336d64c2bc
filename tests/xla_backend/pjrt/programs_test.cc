// The PJRT client runs compiled programs on what ferry uploads, and ferry reads their results.
#include <string>
#include <utility>
#include <vector>

#include "xla/hlo/parser/hlo_parser.h"

#include "clients.h"

namespace ferry::test {
namespace {

// `body` is the instructions of an HLO computation.
std::vector<PjrtBuffer> Execute(const Pjrt &client, const std::string &body,
                                const std::vector<xla::PjRtBuffer *> &arguments) {
  const auto module = assert_ok(xla::ParseAndReturnUnverifiedModule("ENTRY main {" + body + "}"));
  const xla::PjRtTopologyDescription *topology = assert_ok(client->GetTopologyDescription());
  std::shared_ptr<xla::PjRtExecutable> compiled = assert_ok(client.raw_client().CrossCompile(
      xla::XlaComputation(module->ToProto()), {}, 0, std::nullopt, topology, *topology));
  const auto loaded = assert_ok(client->Load(std::move(compiled), {}));
  return std::move(assert_ok(loaded->Execute({arguments}, {})).front());
}

void AProgramComputesOnWhatFerryUploaded(void **) {
  const Pjrt client;
  const xla::Literal columns = Constant("f32[2,3]{0,1}", "{{1,2,3},{4,5,6}}");
  const xla::Literal digits = Constant("s4[3]", "{1,-2,3}");
  const PjrtBuffer a = client.Put(columns);
  const PjrtBuffer b = client.Put(digits);
  const std::vector<PjrtBuffer> results = Execute(client, R"(
    a = f32[2,3] parameter(0)
    b = s4[3]{0:E(4)} parameter(1)
    wide = f32[3] convert(b)
    ROOT product = f32[2] dot(a, wide), lhs_contracting_dims={1}, rhs_contracting_dims={0})",
                                                  {a.get(), b.get()});
  assert_true(Get(results.at(0), ShapeOf("f32[2]")) == Constant("f32[2]", "{6,12}"));
  assert_calls("upload f32[2,3]{1,0}; upload s4[3]{0:E(4)}; download f32[2]{0}");
}

void FerryReadsADynamicResult(void **) {
  const Pjrt client;
  const xla::Literal value = Constant("u8[2,5]", "{{1,2,3,4,5},{6,7,8,9,10}}");
  const xla::Literal three = Constant("s32[]", "3");
  const PjrtBuffer a = client.Put(value);
  const PjrtBuffer length = client.Put(three);
  TakeCalls();
  const std::vector<PjrtBuffer> results = Execute(client, R"(
    a = u8[2,5] parameter(0)
    length = s32[] parameter(1)
    bounded = u8[2,<=5] set-dimension-size(a, length), dimensions={1}
    ROOT doubled = u8[2,<=5] add(bounded, bounded))",
                                                  {a.get(), length.get()});
  assert_true(*assert_ok(results.at(0)->ToLiteral().Await()) ==
              Constant("u8[2,3]", "{{2,4,6},{12,14,16}}"));
  assert_calls("read sizes u8[2,<=5]{1,0}; download u8[2,<=5]{1,0}");
}

} // namespace

int RunPjrtProgramTests() {
  const CMUnitTest tests[] = {
      rig_test(AProgramComputesOnWhatFerryUploaded),
      rig_test(FerryReadsADynamicResult),
  };
  return cmocka_run_group_tests_name("pjrt programs", tests, nullptr, nullptr);
}

} // namespace ferry::test
