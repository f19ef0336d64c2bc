# Link this for standin_open(). It needs no vendor header.
add_library(ferry_standin STATIC open.c)
target_include_directories(ferry_standin PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(ferry_standin PUBLIC ${CMAKE_DL_LIBS})

# Registers the executable `target` as the test <target>.<personality>.<schedule>[.<SUFFIX>], for
# each of PERSONALITIES (by default all but the stub) and each of SCHEDULES (by default late).
function(ferry_add_standin_test target)
  cmake_parse_arguments(test "" "SUFFIX" "PERSONALITIES;SCHEDULES;ARGUMENTS;ENVIRONMENT" ${ARGN})
  if(NOT test_PERSONALITIES)
    set(test_PERSONALITIES cuda-12.0 cuda-12.8 cuda-13.0 hip-5.2 hip-6.3 hip-7.0)
  endif()
  if(NOT test_SCHEDULES)
    set(test_SCHEDULES late)
  endif()
  foreach(personality IN LISTS test_PERSONALITIES)
    string(REGEX REPLACE "^cuda-.*" cuda library ${personality})
    foreach(schedule IN LISTS test_SCHEDULES)
      string(JOIN . name ${target} ${personality} ${schedule} ${test_SUFFIX})
      if(NOT TARGET standin_${library})
        ferry_skip_test(${name} "the headers for the ${library} stand-in were not found")
        continue()
      endif()
      add_dependencies(${target} standin_${library})
      add_test(NAME ${name} COMMAND ${target} ${test_ARGUMENTS})
      set(environment FERRY_STANDIN=${personality} FERRY_STANDIN_SCHEDULE=${schedule}
                      ${test_ENVIRONMENT})
      set(folder ${PROJECT_BINARY_DIR}/standin/${library})
      set_tests_properties(${name} PROPERTIES TIMEOUT 300 ENVIRONMENT "${environment}"
                           ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:${folder})
    endforeach()
  endforeach()
endfunction()
