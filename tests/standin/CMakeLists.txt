# The vendors' results are enumerations, which Clang takes as unsigned, and the engine's are int.
add_compile_options(-Wno-sign-conversion)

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
        ferry_skip_test(${name} "its stand-in needs the vendor's headers (CUDA 13, or HIP)")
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

add_library(standin_engine OBJECT
  engine/addresses.c engine/call.c engine/caller.c engine/capture.c engine/channel.c
  engine/context.c engine/controls.c engine/copy.c engine/counters.c engine/device.c
  engine/event.c engine/graph.c engine/green.c engine/hardware.c
  engine/host_function.c engine/lock.c engine/memory.c engine/operation.c engine/order.c
  engine/process.c engine/report.c engine/samples.c engine/schedule.c engine/settings.c
  engine/stream.c engine/task.c engine/tsan.c engine/wait.c)
target_include_directories(standin_engine PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(standin_engine PUBLIC Threads::Threads)
# The engine tells ThreadSanitizer what a driver would, and must otherwise stay out of its sight.
target_compile_options(standin_engine PUBLIC -fno-sanitize=thread)

add_subdirectory(ptx)

# Each library has a folder of its own, so that LD_LIBRARY_PATH offers exactly one.
function(add_standin library output soversion headers)
  add_library(standin_${library} SHARED ${ARGN})
  target_link_libraries(standin_${library} PRIVATE standin_engine ${headers})
  target_link_options(standin_${library} PRIVATE LINKER:-Bsymbolic LINKER:-z,nodelete)
  set_target_properties(standin_${library} PROPERTIES
                        OUTPUT_NAME ${output} SOVERSION ${soversion}
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/standin/${library})
endfunction()

if(TARGET ferry_cuda_headers)
  file(STRINGS ${FERRY_CUDA_INCLUDE_DIR}/cudaTypedefs.h has_cuda_13 REGEX cuMemcpyBatchAsync_v13000)
endif()
if(has_cuda_13)
  add_standin(cuda cuda 1 ferry_cuda_headers
    cuda/api.c cuda/attributes.c cuda/graphs.c cuda/green_contexts.c cuda/kernels.c cuda/memory.c
    cuda/missing.c cuda/symbols.c cuda/virtual_memory.c
    companions/collectives.c companions/communicators.c companions/cublas.c companions/floats.c
    companions/introductions.c)
  target_link_libraries(standin_cuda PRIVATE standin_ptx m)

  # The header names a function's older versions in declarations, and its newest in a macro.
  file(STRINGS ${FERRY_CUDA_INCLUDE_DIR}/cuda.h lines REGEX "CUresult CUDAAPI cu|#define cu[A-Z]")
  string(REGEX MATCHALL "[ (]cu[A-Z][A-Za-z0-9_]*" functions "${lines}")
  list(TRANSFORM functions REPLACE "^.(.*)" "MISSING(\\1)\n")
  list(REMOVE_DUPLICATES functions)
  list(JOIN functions "" functions)
  file(CONFIGURE OUTPUT cuda_functions.h CONTENT "${functions}")
  target_include_directories(standin_cuda PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endif()

if(TARGET ferry_hip_headers)
  foreach(version 5.2 6.3 7.0)
    string(SUBSTRING ${version} 0 1 major)
    add_standin(hip-${version} amdhip64 ${major} ferry_hip_headers hip/api.c hip/memory.c)
    target_compile_definitions(standin_hip-${version} PRIVATE STANDIN_HIP_MAJOR=${major})
  endforeach()
endif()

add_subdirectory(checks)
