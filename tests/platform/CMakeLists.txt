# Link this to give every platform the pointers of 32-bit nvptx.
add_library(narrow_pointers STATIC narrow_pointers.c)
ferry_target_pointer_bytes(narrow_pointers CUDA nvptx-nvidia-cuda)
target_include_directories(narrow_pointers PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_options(narrow_pointers INTERFACE LINKER:--wrap=ferry_platform_pointer_bytes)
ferry_add_test(platform_narrow_pointers_test SOURCES narrow_pointers_test.c
               LIBRARIES ferry_platform narrow_pointers)

# By its path, since it is the build machine's and must not be given to an emulator.
add_test(NAME platform_unknown_triple_test
         COMMAND $<TARGET_FILE:ferry_pointer_bytes> unwritten.h CUDA=nonsense)
set_tests_properties(platform_unknown_triple_test PROPERTIES
                     PASS_REGULAR_EXPRESSION "no target for 'nonsense'.*unwritten.h was not written")

# The primitives.
add_library(platform_rig STATIC rig.c)
target_link_libraries(platform_rig PUBLIC ferry_platform ferry_standin PkgConfig::CMOCKA)

ferry_add_test(platform_primitives_test SOURCES primitives_test.c LIBRARIES platform_rig)
ferry_add_standin_test(platform_primitives_test SCHEDULES late eager random)

ferry_add_test(platform_host_test SOURCES host_test.c LIBRARIES platform_rig failing_malloc)
target_link_options(platform_host_test PRIVATE LINKER:--wrap=mlock)

ferry_add_test(platform_gpu_test NO_CTEST SOURCES gpu_test.c LIBRARIES platform_rig failing_malloc)
ferry_add_standin_test(platform_gpu_test SCHEDULES late random)

ferry_add_test(platform_exit_test NO_CTEST SOURCES exit_test.c LIBRARIES platform_rig)
ferry_add_standin_test(platform_exit_test PERSONALITIES cuda-13.0 hip-7.0)

# Stand-in profilers, in a folder laid out like a ROCm installation.
set(profilers ${CMAKE_CURRENT_BINARY_DIR}/profilers)
function(add_profiler target file_name)
  add_library(${target} MODULE profiler.c ${ARGN})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  set_target_properties(${target} PROPERTIES PREFIX "" SUFFIX "" OUTPUT_NAME ${file_name}
                                             LIBRARY_OUTPUT_DIRECTORY ${profilers}/lib)
endfunction()
add_profiler(profiler_roctx libroctx64.so.4 profiler_roctx.c)
add_profiler(profiler_named_as_hip libamdhip64.so.6)

add_library(hidden_libraries STATIC hidden_libraries.c)
target_include_directories(hidden_libraries PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_compile_definitions(hidden_libraries INTERFACE PROFILERS="${profilers}")
target_link_options(hidden_libraries INTERFACE LINKER:--wrap=dlopen)
add_dependencies(hidden_libraries profiler_roctx profiler_named_as_hip)

set(pci_devices ${CMAKE_CURRENT_BINARY_DIR}/pci)
file(WRITE ${pci_devices}/0000:3b:00.0/numa_node "1\n")
file(WRITE ${pci_devices}/0000:01:00.0/numa_node "-1\n")
ferry_add_test(platform_load_test SOURCES load_test.c LIBRARIES ferry_platform hidden_libraries)
target_compile_definitions(platform_load_test PRIVATE PCI_DEVICES="${pci_devices}")

ferry_add_test(platform_tracing_test NO_CTEST SOURCES tracing_test.c
               LIBRARIES ferry_static hidden_libraries)
target_include_directories(platform_tracing_test PRIVATE ${PROJECT_SOURCE_DIR}/src)
set(tracing_tests roctx_gets_ranges each_operation_is_a_range other_settings_load_nothing
                  no_profiler_warns_once a_library_that_is_no_profiler_is_named)
if(TARGET ferry_cuda_headers AND EXISTS ${FERRY_CUDA_INCLUDE_DIR}/nvtx3/nvToolsExt.h)
  ferry_add_test(platform_nvtx_declarations_test SOURCES nvtx_declarations_test.c
                 LIBRARIES ferry_platform ferry_cuda_headers)
  add_profiler(profiler_nvtx libprofiler_nvtx.so profiler_nvtx.c)
  target_link_libraries(profiler_nvtx PRIVATE ferry_cuda_headers)
  add_dependencies(platform_tracing_test profiler_nvtx)
  list(APPEND tracing_tests nvtx_comes_before_roctx)
else()
  ferry_skip_test(platform_nvtx_test "the CUDA Toolkit's NVTX headers were not found")
endif()
foreach(test IN LISTS tracing_tests)
  add_test(NAME platform_tracing_test.${test} COMMAND platform_tracing_test ${test})
endforeach()

# The vendors' own headers and libraries.
if(TARGET ferry_cuda_headers)
  ferry_add_test(platform_cuda_declarations_test SOURCES cuda_declarations_test.c
                 LIBRARIES ferry_platform ferry_cuda_headers)
  target_compile_definitions(platform_cuda_declarations_test PRIVATE
                             CUDA_TYPEDEFS_PATH="${FERRY_CUDA_INCLUDE_DIR}/cudaTypedefs.h")
else()
  ferry_skip_test(platform_cuda_declarations_test "the CUDA Toolkit's headers were not found")
endif()

if(TARGET ferry_hip_headers)
  ferry_add_test(platform_hip_declarations_test SOURCES hip_declarations_test.c
                 LIBRARIES ferry_platform ferry_hip_headers)
else()
  ferry_skip_test(platform_hip_declarations_test "HIP's headers (libamdhip64-dev) were not found")
endif()

# The vendors' libraries are the build machine's, which another processor cannot load.
if(CMAKE_CROSSCOMPILING)
  return()
endif()
find_library(FERRY_CUDA_STUB cuda NO_DEFAULT_PATH
             PATHS ${FERRY_CUDA_INCLUDE_DIR}/.. ENV FERRY_CUDA_STUB_PREFIX
             PATH_SUFFIXES lib64/stubs lib/stubs lib/${CMAKE_LIBRARY_ARCHITECTURE}/stubs
             DOC "The CUDA Toolkit's stub of the driver")
find_library(FERRY_HIP_LIBRARY amdhip64 HINTS ${FERRY_HIP_INCLUDE_DIR}/../lib
             DOC "The HIP runtime")
ferry_add_test(platform_vendor_library_test NO_CTEST SOURCES vendor_library_test.c
               LIBRARIES ferry_platform)
function(test_vendor_library platform library description)
  set(name platform_vendor_library_test.${platform})
  if(library)
    add_test(NAME ${name} COMMAND platform_vendor_library_test ${platform} ${library})
  else()
    ferry_skip_test(${name} "${description} was not found")
  endif()
endfunction()
test_vendor_library(cuda ${FERRY_CUDA_STUB} "the CUDA Toolkit's stub driver")
test_vendor_library(rocm ${FERRY_HIP_LIBRARY} "the HIP library (libamdhip64-dev)")
