# Enables C, and says what to install where there is no compiler, which CMake itself does not.

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_C_COMPILER)
  if("$ENV{CC}" STREQUAL "")
    set(compiler_names cc gcc clang icx)
  else()
    set(compiler_names "$ENV{CC}")
  endif()
  foreach(name IN LISTS compiler_names)
    get_filename_component(compiler "${name}" PROGRAM PROGRAM_ARGS compiler_options)
    if(EXISTS "${compiler}")
      break()
    endif()
  endforeach()
  if(NOT EXISTS "${compiler}")
    list(JOIN compiler_names ", " tried)
    message(FATAL_ERROR "ferry needs a C compiler to build, and did not find ${tried}: run `apt "
                        "install gcc libc6-dev` or your system's equivalent, or set CC.")
  endif()
endif()

enable_language(C)
