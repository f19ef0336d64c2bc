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
  find_program(FERRY_LLVM_CONFIG ${name} NO_CMAKE_FIND_ROOT_PATH
               DOC "The llvm-config of the build machine's LLVM")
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
if(llvm_mode STREQUAL "static")
  list(APPEND llvm_libraries -lstdc++)
endif()

if(CMAKE_CROSSCOMPILING)
  # The program runs during the build, so it is made for the build machine, as LLVM was.
  find_program(FERRY_NATIVE_C_COMPILER NAMES cc gcc clang NO_CMAKE_FIND_ROOT_PATH
               DOC "The build machine's own C compiler, when cross-compiling")
  if(NOT FERRY_NATIVE_C_COMPILER)
    message(FATAL_ERROR "To cross-compile, ferry also needs a C compiler for the build machine: "
                        "install gcc, or set FERRY_NATIVE_C_COMPILER.")
  endif()
  set(program ${CMAKE_CURRENT_BINARY_DIR}/native_pointer_bytes)
  add_custom_command(OUTPUT ${program}
    COMMAND ${FERRY_NATIVE_C_COMPILER} -isystem ${llvm_includes} -o ${program}
            ${CMAKE_CURRENT_SOURCE_DIR}/pointer_bytes.c -L${llvm_library_dir}
            -Wl,-rpath,${llvm_library_dir} ${llvm_libraries}
    DEPENDS pointer_bytes.c
    COMMENT "Building ferry_pointer_bytes for the build machine"
    VERBATIM)
  add_custom_target(ferry_native_pointer_bytes DEPENDS ${program})
  add_executable(ferry_pointer_bytes IMPORTED GLOBAL)
  set_target_properties(ferry_pointer_bytes PROPERTIES IMPORTED_LOCATION ${program})
  add_dependencies(ferry_pointer_bytes ferry_native_pointer_bytes)
else()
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
                        RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endif()

# The host platform is the machine that ferry is compiled for, which need not be LLVM's own.
set(host_triple ${CMAKE_C_COMPILER_TARGET})
if(NOT host_triple)
  separate_arguments(compiler_arguments UNIX_COMMAND "${CMAKE_C_COMPILER_ARG1} ${CMAKE_C_FLAGS}")
  execute_process(COMMAND ${CMAKE_C_COMPILER} ${compiler_arguments} -dumpmachine
                  OUTPUT_VARIABLE host_triple OUTPUT_STRIP_TRAILING_WHITESPACE
                  COMMAND_ERROR_IS_FATAL ANY)
endif()
set_target_properties(ferry_pointer_bytes PROPERTIES HOST_TRIPLE ${host_triple})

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
