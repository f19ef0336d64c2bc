#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include "platform/declarations.h"
#include "platform/nvtx.h"

static void constants_have_nvtxs_numbers(void **state) {
  (void)state;
  assert_int_equal(FY_NVTX_VERSION, NVTX_VERSION);
  assert_int_equal(FY_NVTX_EXPORT_CALLBACKS, NVTX_ETID_CALLBACKS);
  assert_int_equal(FY_NVTX_EXPORT_VERSION, NVTX_ETID_VERSIONINFO);
  assert_int_equal(FY_NVTX_MODULE_CORE, NVTX_CB_MODULE_CORE);
  assert_int_equal(FY_NVTX_MODULES, NVTX_CB_MODULE_SIZE);
  assert_int_equal(FY_NVTX_RANGE_PUSH, NVTX_CBID_CORE_RangePushA);
  assert_int_equal(FY_NVTX_RANGE_POP, NVTX_CBID_CORE_RangePop);
}

static void tables_have_nvtxs_sizes(void **state) {
  (void)state;
  const unsigned ours[FY_NVTX_MODULES] = {FY_NVTX_SLOT_COUNTS};
  const unsigned theirs[NVTX_CB_MODULE_SIZE] = {
      [NVTX_CB_MODULE_CORE] = NVTX_CBID_CORE_SIZE,
      [NVTX_CB_MODULE_CUDA] = NVTX_CBID_CUDA_SIZE,
      [NVTX_CB_MODULE_OPENCL] = NVTX_CBID_OPENCL_SIZE,
      [NVTX_CB_MODULE_CUDART] = NVTX_CBID_CUDART_SIZE,
      [NVTX_CB_MODULE_CORE2] = NVTX_CBID_CORE2_SIZE,
      [NVTX_CB_MODULE_SYNC] = NVTX_CBID_SYNC_SIZE,
  };
  for (size_t module = 0; module < FY_NVTX_MODULES; module++) {
    assert_int_equal(ours[module], theirs[module]);
    assert_in_range(ours[module], 0, FY_NVTX_MOST_SLOTS);
  }
}

#define FIELD_TYPE(type, field) __typeof__(((type *)NULL)->field)

static void types_are_nvtxs(void **state) {
  (void)state;
  assert_same_type(fy_range_push *, nvtxRangePushA_impl_fntype);
  assert_same_type(fy_range_pop *, nvtxRangePop_impl_fntype);
  assert_same_type(fy_nvtx_initialize *, NvtxInitializeInjectionNvtxFunc_t);

  typedef NvtxExportTableCallbacks callbacks;
  assert_same_size(fy_nvtx_callbacks, callbacks);
  assert_same_field(fy_nvtx_callbacks, get_module, callbacks, GetModuleFunctionTable);
  assert_same_type(FIELD_TYPE(fy_nvtx_callbacks, get_module),
                   FIELD_TYPE(callbacks, GetModuleFunctionTable));

  typedef NvtxExportTableVersionInfo info;
  assert_same_size(fy_nvtx_version, info);
  assert_same_field(fy_nvtx_version, version, info, version);
  assert_same_field(fy_nvtx_version, set_profiler_version, info, SetInjectionNvtxVersion);
  assert_same_type(FIELD_TYPE(fy_nvtx_version, set_profiler_version),
                   FIELD_TYPE(info, SetInjectionNvtxVersion));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(constants_have_nvtxs_numbers),
      cmocka_unit_test(tables_have_nvtxs_sizes),
      cmocka_unit_test(types_are_nvtxs),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
