foreach(topic error fork log mutex sized wait worker)
  ferry_add_test(base_${topic}_test SOURCES ${topic}_test.c LIBRARIES ferry_base failing_malloc)
endforeach()
