# The program that takes pointer sizes from LLVM, and the function that runs it.

set(oldest_llvm 14)
set(llvm_advice "ferry needs LLVM ${oldest_llvm} or later to build, though not to run: install "
                "llvm-dev (llvm-devel on Fedora), or set FERRY_LLVM_CONFIG to your llvm-config.")

set(llvm_config_names llvm-config)
foreach(version RANGE 30 ${oldest_llvm} -1)
  list(APPEND llvm_config_names llvm-config-${version})
endforeach()

function(ask_llvm_config answer)
  execute_process(COMMAND ${FERRY_LLVM_CONFIG} ${ARGN} OUTPUT_VARIABLE output
                  OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  separate_arguments(output UNIX_COMMAND "${output}")
  set(${answer} ${output} PARENT_SCOPE)
endfunction()

# Distributions ship llvm-config without the headers, so finding the program is not enough.
function(check_llvm_config usable)
  ask_llvm_config(version --version)
  ask_llvm_config(includes --includedir)
  if(version VERSION_GREATER_EQUAL oldest_llvm AND EXISTS "${includes}/llvm-c/TargetMachine.h")
    set(${usable} TRUE PARENT_SCOPE)
  else()
    set(${usable} FALSE PARENT_SCOPE)
  endif()
endfunction()

foreach(name IN LISTS llvm_config_names)
  find_program(FERRY_LLVM_CONFIG ${name} DOC "The llvm-config of the LLVM to build with")
  check_llvm_config(llvm_is_usable)
  if(llvm_is_usable)
    break()
  elseif(FERRY_LLVM_CONFIG)
    message(STATUS "Passing over ${FERRY_LLVM_CONFIG}, which is too old or has no headers")
  endif()
  unset(FERRY_LLVM_CONFIG CACHE)
endforeach()
if(NOT llvm_is_usable)
  message(FATAL_ERROR ${llvm_advice})
endif()

ask_llvm_config(llvm_includes --includedir)
ask_llvm_config(llvm_library_dir --libdir)
ask_llvm_config(llvm_libraries --libs --system-libs all-targets)
ask_llvm_config(llvm_mode --shared-mode)
ask_llvm_config(llvm_host_triple --host-target)
if(llvm_mode STREQUAL "static")
  list(APPEND llvm_libraries stdc++)
endif()

# LLVM is not built with the sanitizers, and keeps memory until it exits.
if(FERRY_SANITIZE)
  add_compile_options(-fno-sanitize=all)
  add_link_options(-fno-sanitize=all)
endif()

add_executable(ferry_pointer_bytes pointer_bytes.c)
target_include_directories(ferry_pointer_bytes SYSTEM PRIVATE ${llvm_includes})
target_link_directories(ferry_pointer_bytes PRIVATE ${llvm_library_dir})
target_link_libraries(ferry_pointer_bytes PRIVATE ${llvm_libraries})
set_target_properties(ferry_pointer_bytes PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}
  HOST_TRIPLE ${llvm_host_triple})

# Generates the "pointer_bytes.h" that `target` includes. HOST, CUDA and ROCM each replace one
# platform's target triple.
function(ferry_target_pointer_bytes target)
  get_target_property(default_HOST ferry_pointer_bytes HOST_TRIPLE)
  set(default_CUDA nvptx64-nvidia-cuda)
  set(default_ROCM amdgcn-amd-amdhsa)
  cmake_parse_arguments(triple "" "HOST;CUDA;ROCM" "" ${ARGN})
  set(definitions "")
  foreach(platform HOST CUDA ROCM)
    if(NOT triple_${platform})
      set(triple_${platform} ${default_${platform}})
    endif()
    list(APPEND definitions ${platform}=${triple_${platform}})
  endforeach()

  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${target}_generated)
  file(MAKE_DIRECTORY ${folder})
  add_custom_command(OUTPUT ${folder}/pointer_bytes.h
    COMMAND ferry_pointer_bytes ${folder}/pointer_bytes.h ${definitions}
    DEPENDS ferry_pointer_bytes
    COMMENT "Asking LLVM for the pointer sizes of ${target}"
    VERBATIM)
  target_sources(${target} PRIVATE ${folder}/pointer_bytes.h)
  target_include_directories(${target} PRIVATE ${folder})
endfunction()
