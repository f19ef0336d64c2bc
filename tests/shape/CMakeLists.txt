ferry_add_test(shape_golden_test SOURCES golden_test.c ../support/golden.c
               LIBRARIES ferry_shape)

foreach(topic IN ITEMS build text transform)
  ferry_add_test(shape_${topic}_test SOURCES ${topic}_test.c LIBRARIES ferry_shape)
endforeach()

foreach(topic IN ITEMS limits memory)
  ferry_add_test(shape_${topic}_test SOURCES ${topic}_test.c LIBRARIES ferry_shape failing_malloc)
endforeach()
