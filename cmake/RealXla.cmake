# XLA's C++ as the target ferry_real_xla, from conda-forge's libtensorflow_cc in FERRY_XLA_PREFIX.
include_guard(GLOBAL)

set(xla_sources ${FERRY_XLA_PREFIX}/include/tensorflow/third_party/xla)
if(NOT EXISTS ${xla_sources}/xla/service/transfer_manager.h)
  message(FATAL_ERROR "FERRY_XLA_PREFIX is ${FERRY_XLA_PREFIX}, which holds no XLA. It should be a "
                      "conda environment with conda-forge's libtensorflow_cc=2.19.1=cpu*.")
endif()

enable_language(CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

add_library(ferry_real_xla INTERFACE)
target_include_directories(ferry_real_xla SYSTEM INTERFACE
  ${FERRY_XLA_PREFIX}/include ${FERRY_XLA_PREFIX}/include/tensorflow/third_party
  ${xla_sources} ${xla_sources}/third_party/tsl
  # For the headers that XLA's mention and the package lacks.
  ${CMAKE_CURRENT_LIST_DIR}/xla-stand-ins)

# The package was built with NDEBUG, which changes the layout of XLA's and Abseil's classes.
target_compile_definitions(ferry_real_xla INTERFACE NDEBUG)

# It also needs its own C++ runtime, which is newer than the system's.
set(xla_libraries tensorflow_cc tensorflow_framework protobuf stdc++)
list(TRANSFORM xla_libraries REPLACE ".+" "${FERRY_XLA_PREFIX}/lib/lib\\0.so")
file(GLOB abseil_libraries ${FERRY_XLA_PREFIX}/lib/libabsl_*.so)
target_link_libraries(ferry_real_xla INTERFACE ${xla_libraries} ${abseil_libraries} Threads::Threads)
target_link_options(ferry_real_xla INTERFACE LINKER:--as-needed)

# Against a library of this size, GNU ld can take a minute where these take a second.
include(CheckLinkerFlag)
foreach(linker IN ITEMS gold lld)
  check_linker_flag(CXX -fuse-ld=${linker} FERRY_HAS_LINKER_${linker})
  if(FERRY_HAS_LINKER_${linker})
    target_link_options(ferry_real_xla INTERFACE -fuse-ld=${linker})
    break()
  endif()
endforeach()
