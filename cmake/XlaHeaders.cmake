# XLA's headers, which come from Python packages. Each has a variable, in the cache or the
# environment, that names its folder. Without it the headers are looked for in Python_EXECUTABLE's
# packages, or in those of the first python3 on the path.
#
#   Target              Variable                Holds                Package
#   ferry_ffi_headers   FERRY_XLA_INCLUDE_DIR   xla/ffi/api/c_api.h  jaxlib
#   ferry_pjrt_headers  FERRY_PJRT_INCLUDE_DIR  pjrt_c_api.h         xla-cpu-pjrt
#
# A target is defined only where its header is found.
include_guard(GLOBAL)

# The folder of a Python package, or nothing. Importing the package could take seconds.
function(ferry_find_python_package package out_folder)
  set(python ${Python_EXECUTABLE})
  if(NOT python)
    set(python python3)
  endif()
  set(script "import importlib.util as u; print(*u.find_spec('${package}').submodule_search_locations)")
  execute_process(COMMAND ${python} -c "${script}" OUTPUT_VARIABLE folder
                  OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  set(${out_folder} "${folder}" PARENT_SCOPE)
endfunction()

function(ferry_find_xla_header target variable header package)
  if(NOT ${variable})
    ferry_find_python_package(${package} folder)
    find_path(${variable} ${header} HINTS ENV ${variable} "${folder}/include" NO_CMAKE_FIND_ROOT_PATH
              DOC "The folder that holds ${header}")
  endif()
  if(EXISTS "${${variable}}/${header}")
    add_library(${target} INTERFACE)
    target_include_directories(${target} SYSTEM INTERFACE "${${variable}}")
  endif()
endfunction()

ferry_find_xla_header(ferry_ffi_headers FERRY_XLA_INCLUDE_DIR xla/ffi/api/c_api.h jaxlib)
ferry_find_xla_header(ferry_pjrt_headers FERRY_PJRT_INCLUDE_DIR pjrt_c_api.h
                      xla_plugins.xla_cpu_pjrt)
