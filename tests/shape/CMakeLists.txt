# A module that is linked directly brings its objects twice.
add_library(shape_test_support INTERFACE)
target_link_libraries(shape_test_support INTERFACE ferry_shape)

ferry_add_test(shape_golden_test SOURCES golden_test.c ../support/golden.c
               LIBRARIES shape_test_support)

foreach(topic IN ITEMS build text transform)
  ferry_add_test(shape_${topic}_test SOURCES ${topic}_test.c LIBRARIES shape_test_support)
endforeach()

foreach(topic IN ITEMS limits memory)
  ferry_add_test(shape_${topic}_test SOURCES ${topic}_test.c heap.c LIBRARIES shape_test_support)
  target_link_options(shape_${topic}_test PRIVATE LINKER:--wrap=malloc,--wrap=free)
endforeach()
