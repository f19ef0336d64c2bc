foreach(topic blocks failure growth model threads)
  ferry_add_test(pool_${topic}_test SOURCES ${topic}_test.c fake_source.c
                 LIBRARIES ferry_pinned failing_malloc)
endforeach()

ferry_add_test(nodes_test NO_CTEST
  SOURCES nodes_test.c two_sockets.c ../callback/calls.c ../conformance/rig.c ../conformance/stall.c
          ../conformance/value.c
  LIBRARIES ferry ferry_standin Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(nodes_test PROPERTIES ENABLE_EXPORTS ON)
ferry_add_standin_test(nodes_test PERSONALITIES cuda-13.0 hip-6.3
                       ENVIRONMENT FERRY_STANDIN_DEVICES=3)
