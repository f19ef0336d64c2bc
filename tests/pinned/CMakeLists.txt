add_library(pool_test_support INTERFACE)
target_link_libraries(pool_test_support INTERFACE ferry_pinned failing_malloc)

foreach(topic blocks failure growth model threads)
  ferry_add_test(pool_${topic}_test SOURCES ${topic}_test.c fake_source.c
                 LIBRARIES pool_test_support)
endforeach()
