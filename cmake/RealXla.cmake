# XLA's C++ as the target ferry_real_xla. FERRY_XLA_PREFIX holds one of two packages: the
# tensorflow-cpu wheel, or conda-forge's libtensorflow_cc 2.19.1. Only the wheel has today's PJRT
# client, and FERRY_XLA_IS_CURRENT says that it was found.
include_guard(GLOBAL)

add_library(ferry_real_xla INTERFACE)
# For the headers that XLA's mention and the packages lack.
set(stand_ins ${CMAKE_CURRENT_LIST_DIR}/xla-stand-ins)

function(ferry_use_xla_wheel folder)
  set(external highwayhash farmhash_archive/src)
  list(TRANSFORM external PREPEND ${folder}/include/external/)
  target_include_directories(ferry_real_xla SYSTEM INTERFACE ${folder}/include ${external}
                                                             ${stand_ins}/wheel)
  target_link_libraries(ferry_real_xla INTERFACE ${folder}/libtensorflow_cc.so.2
                                                 ${folder}/libtensorflow_framework.so.2)
endfunction()

function(ferry_use_conda_xla folder)
  set(sources ${folder}/include/tensorflow/third_party)
  target_include_directories(ferry_real_xla SYSTEM INTERFACE
    ${folder}/include ${sources} ${sources}/xla ${sources}/xla/third_party/tsl ${stand_ins}/conda)
  # The package needs its own C++ runtime, which is newer than the system's.
  set(libraries tensorflow_cc tensorflow_framework protobuf stdc++)
  list(TRANSFORM libraries REPLACE ".+" "${folder}/lib/lib\\0.so")
  file(GLOB abseil ${folder}/lib/libabsl_*.so)
  target_link_libraries(ferry_real_xla INTERFACE ${libraries} ${abseil})
endfunction()

set(header xla/service/transfer_manager.h)
set(FERRY_XLA_IS_CURRENT TRUE)
if(EXISTS ${FERRY_XLA_PREFIX}/tensorflow/include/${header})
  ferry_use_xla_wheel(${FERRY_XLA_PREFIX}/tensorflow)
elseif(EXISTS ${FERRY_XLA_PREFIX}/libtensorflow_cc.so.2)
  ferry_use_xla_wheel(${FERRY_XLA_PREFIX})
elseif(EXISTS ${FERRY_XLA_PREFIX}/include/tensorflow/third_party/xla/${header})
  ferry_use_conda_xla(${FERRY_XLA_PREFIX})
  set(FERRY_XLA_IS_CURRENT FALSE)
  # Not so with the wheel, whose PJRT client tells types apart by statics in its headers. Hiding
  # them would give each side its own.
  set(CMAKE_CXX_VISIBILITY_PRESET hidden)
else()
  message(FATAL_ERROR "FERRY_XLA_PREFIX is ${FERRY_XLA_PREFIX}, which holds no XLA. It should be "
                      "the folder that pip installed tensorflow-cpu in, or a conda environment "
                      "with conda-forge's libtensorflow_cc=2.19.1=cpu*.")
endif()

# The wheel was built with Clang, and GCC 12 cannot compile its headers.
if(FERRY_XLA_IS_CURRENT AND NOT DEFINED ENV{CXX})
  find_program(CMAKE_CXX_COMPILER clang++ REQUIRED)
endif()
enable_language(CXX)
if(FERRY_XLA_IS_CURRENT AND NOT CMAKE_CXX_COMPILER_ID MATCHES Clang)
  message(WARNING "${CMAKE_CXX_COMPILER} may not be able to compile this XLA's headers. Configure "
                  "a new build folder with -DCMAKE_CXX_COMPILER=clang++.")
endif()
target_compile_features(ferry_real_xla INTERFACE cxx_std_17)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)

# Both were built with NDEBUG, which changes the layout of XLA's and Abseil's classes.
target_compile_definitions(ferry_real_xla INTERFACE NDEBUG)
target_link_libraries(ferry_real_xla INTERFACE Threads::Threads)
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
