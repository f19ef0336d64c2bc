add_library(shape_test_support INTERFACE)
target_link_libraries(shape_test_support INTERFACE ferry_shape)

ferry_add_test(shape_golden_test SOURCES golden_test.c ../support/golden.c
               LIBRARIES shape_test_support)
