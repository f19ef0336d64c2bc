# ferry-bench checks every subject's bytes and fails on a difference. No test looks at a time.
add_test(NAME ferry-bench COMMAND ${CMAKE_COMMAND} -DBENCH=$<TARGET_FILE:ferry-bench>
                                  -P ${CMAKE_CURRENT_SOURCE_DIR}/check_output.cmake)
set_tests_properties(ferry-bench PROPERTIES TIMEOUT 300)

foreach(personality IN ITEMS cuda-13.0 hip-6.3)
  string(REGEX REPLACE "^hip-.*" rocm platform ${personality})
  string(REGEX REPLACE "-.*" "" platform ${platform})
  ferry_add_standin_test(ferry-bench PERSONALITIES ${personality}
                         ARGUMENTS transfer readback algorithms trees queued duplex devices pinning
                                   cold --quick --json --platform ${platform} --device 1
                         ENVIRONMENT FERRY_STANDIN_FORBID_LEAKS=1)
  # A stand-in's time must never be reported.
  set_tests_properties(ferry-bench.${personality}.late PROPERTIES
                       FAIL_REGULAR_EXPRESSION "_ns\": [0-9];\"ratio\"")

  string(REGEX REPLACE "^cuda-.*" cuda library ${personality})
  if(TARGET standin_${library})
    add_test(NAME ferry-bench.counts.${personality}
             COMMAND ${CMAKE_COMMAND} -DBENCH=$<TARGET_FILE:ferry-bench> -DPLATFORM=${platform}
                     -P ${CMAKE_CURRENT_SOURCE_DIR}/check_counts.cmake)
    set_tests_properties(ferry-bench.counts.${personality} PROPERTIES TIMEOUT 300
      ENVIRONMENT FERRY_STANDIN=${personality} ENVIRONMENT_MODIFICATION
      LD_LIBRARY_PATH=path_list_prepend:${PROJECT_BINARY_DIR}/standin/${library})
  endif()
endforeach()
