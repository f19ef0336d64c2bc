// StableHLO that several tests run.
#ifndef FERRY_TESTS_PJRT_PROGRAMS_H
#define FERRY_TESTS_PJRT_PROGRAMS_H

// A module whose types !vector and !order are s32[4] and an ordering token.
#define PROGRAM(main)                                                                              \
  "!vector = tensor<4xi32>\n"                                                                      \
  "!order = tensor<0xui8>\n"                                                                       \
  "module { func.func @main" main "}"

// The start of a custom call's attributes. The call's own follow, and then "}}".
#define FERRY_CALL                                                                                 \
  "{api_version = 4 : i32, has_side_effect = true, backend_config = {version = 1 : i64"

#define ADD                                                                                        \
  PROGRAM("(%x: !vector, %y: !vector) -> !vector {\n"                                              \
          "  %sum = stablehlo.add %x, %y : !vector\n"                                              \
          "  return %sum : !vector }")

// Adds an item of the infeed "in" to its argument, in place if it may.
#define ADD_ITEM                                                                                   \
  PROGRAM("(%x: !vector {tf.aliasing_output = 0 : i32}) -> !vector {\n"                            \
          "  %item = stablehlo.custom_call @ferry_infeed_read()" FERRY_CALL ",\n"                  \
          "    feed = \"in\", shape = \"s32[4]\"}} : () -> !vector\n"                              \
          "  %sum = stablehlo.add %x, %item : !vector\n"                                           \
          "  return %sum : !vector }")

// Writes its argument to the outfeed "out".
#define WRITE_ITEM                                                                                 \
  PROGRAM("(%x: !vector) {\n"                                                                      \
          "  stablehlo.custom_call @ferry_outfeed_write(%x)" FERRY_CALL ",\n"                      \
          "    feed = \"out\", shape = \"s32[4]\"}} : (!vector) -> ()\n"                           \
          "  return }")

// Gives the first %rows rows of its argument as a dynamic result, and %rows again.
#define FIRST_ROWS                                                                                 \
  PROGRAM("(%x: tensor<3x2xi32>, %rows: tensor<i32>)\n"                                            \
          "    -> (tensor<?x2xi32, #stablehlo.bounds<3, ?>>, tensor<i32>) {\n"                     \
          "  %live = stablehlo.set_dimension_size %x, %rows, dim = 0\n"                            \
          "    : (tensor<3x2xi32>, tensor<i32>) -> tensor<?x2xi32, #stablehlo.bounds<3, ?>>\n"     \
          "  return %live, %rows : tensor<?x2xi32, #stablehlo.bounds<3, ?>>, tensor<i32> }")

#endif
