# The stand-ins' own tests, which link each library and call it as a careless program would.
function(check_standin library vendor)
  set(target standin_test_${library})
  if(TARGET standin_${library})
    ferry_add_test(${target} NO_CTEST SOURCES gpu_${vendor}.c ${vendor}.c
                   LIBRARIES standin_checks standin_${library} ferry_${vendor}_headers)
  endif()
  ferry_add_standin_test(${target} PERSONALITIES ${ARGN})
endfunction()

add_library(standin_checks OBJECT
  accounts.c captures.c events.c faults.c fixture.c handles.c hardware.c host_functions.c memory.c
  ordering.c process.c scenarios.c schedules.c)
target_include_directories(standin_checks PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(standin_checks PUBLIC ferry_standin PkgConfig::CMOCKA Threads::Threads)

check_standin(cuda cuda cuda-stub cuda-12.0 cuda-12.8 cuda-13.0)
if(TARGET standin_test_cuda)
  target_sources(standin_test_cuda PRIVATE green_contexts.c kernels.c under_xla.c)
endif()
foreach(personality hip-5.2 hip-6.3 hip-7.0)
  check_standin(${personality} hip ${personality})
endforeach()
