foreach(topic blocks failure growth model threads)
  ferry_add_test(pool_${topic}_test SOURCES ${topic}_test.c fake_source.c
                 LIBRARIES ferry_pinned failing_malloc)
endforeach()
