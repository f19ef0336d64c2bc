// The numbers by which ferry names the element types that its PJRT header may lack, and the
// versions of a plugin to which it passes them, on the stand-in plugin.
#include <stdio.h>

#include "pjrt/standin_rig.h"

static PJRT_Api sound;
static ferry_type parameter_type;
static int viewed_type;

// An HloModuleProto with one scalar for its parameter, and one s32 for its result.
static PJRT_Error *describe(PJRT_Executable_OptimizedProgram_Args *args) {
  const char module[] = {0x22, 8,    0x0A,          2, 0x10, (char)parameter_type, 0x12,
                         2,    0x10, FERRY_TYPE_S32};
  args->program->format = "hlo";
  args->program->format_size = strlen("hlo");
  args->program->code_size = sizeof module;
  if (args->program->code != NULL) {
    memcpy(args->program->code, module, sizeof module);
  }
  return NULL;
}

// The stand-in can run only vectors of s32, so it is made to refuse the view.
static PJRT_Error *note_type(PJRT_Client_CreateViewOfDeviceBuffer_Args *args) {
  viewed_type = (int)args->element_type;
  args->struct_size = 0;
  return sound.PJRT_Client_CreateViewOfDeviceBuffer(args);
}

static ferry_error *pass_scalar(ferry_type type, int minor_version) {
  sound = *plugin->api;
  plugin->api->pjrt_api_version.minor_version = minor_version;
  plugin->api->PJRT_Executable_OptimizedProgram = describe;
  plugin->api->PJRT_Client_CreateViewOfDeviceBuffer = note_type;
  parameter_type = type;
  viewed_type = PJRT_Buffer_Type_INVALID;
  ferry_view scalar = {.data = (uint8_t[16]){1}, .type = (int32_t)type};
  ferry_pjrt_argument argument = {.leaves = &scalar, .leaf_count = 1};
  ferry_buffer *result;
  ferry_error *error = rig_run(rig_compile(ON_VECTOR, 0), &argument, 1, NULL, &result, 1);
  *plugin->api = sound;
  return error;
}

// jaxlib 0.12.2 converts XLA's types to these numbers.
static const struct {
  ferry_type type;
  int number;
  int minor_version;
} cases[] = {
    {FERRY_TYPE_S1, 30, 94},        {FERRY_TYPE_U1, 31, 94},         {FERRY_TYPE_F6E2M3FN, 32, 115},
    {FERRY_TYPE_F6E3M2FN, 33, 115}, {FERRY_TYPE_F8E5M3FNU, 34, 118},
};

static void a_new_enough_plugin_gets_pjrts_number(void **state) {
  (void)state;
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    ferry_error_destroy(pass_scalar(cases[i].type, cases[i].minor_version));
    assert_int_equal(viewed_type, cases[i].number);
  }
}

static void an_older_plugin_is_never_given_one(void **state) {
  (void)state;
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    char versions[64];
    (void)snprintf(versions, sizeof versions, "has PJRT 0.%d, and before 0.%d",
                   cases[i].minor_version - 1, cases[i].minor_version);
    assert_fails(pass_scalar(cases[i].type, cases[i].minor_version - 1), FERRY_UNIMPLEMENTED,
                 versions, ferry_type_name(cases[i].type));
    assert_int_equal(viewed_type, PJRT_Buffer_Type_INVALID);
  }
}

static void every_element_type_has_a_number_of_its_own(void **state) {
  (void)state;
  uint64_t seen = 0;
  for (ferry_type type = 0; type < 64; type++) {
    if (ferry_type_bits(type) > 0) {
      ferry_error_destroy(pass_scalar(type, 118));
      assert_in_range(viewed_type, 1, 63);
      assert_false(seen >> viewed_type & 1);
      seen |= UINT64_C(1) << viewed_type;
    }
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      standin_test(a_new_enough_plugin_gets_pjrts_number),
      standin_test(an_older_plugin_is_never_given_one),
      standin_test(every_element_type_has_a_number_of_its_own),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
