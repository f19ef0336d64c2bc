# Gives ferry::ferry and ferry::ferry_xla from the Python package that holds this file. There is no
# ferry::ferry_static, since a second copy of the library would not share Python's managers.
get_filename_component(_ferry_package "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

foreach(_ferry_library IN ITEMS ferry ferry_xla)
  if(NOT TARGET ferry::${_ferry_library})
    add_library(ferry::${_ferry_library} SHARED IMPORTED)
    set_target_properties(ferry::${_ferry_library} PROPERTIES
      IMPORTED_LOCATION "${_ferry_package}/lib/lib${_ferry_library}.so.0"
      IMPORTED_SONAME lib${_ferry_library}.so.0
      INTERFACE_INCLUDE_DIRECTORIES "${_ferry_package}/include")
  endif()
endforeach()
set_target_properties(ferry::ferry_xla PROPERTIES INTERFACE_LINK_LIBRARIES ferry::ferry)

unset(_ferry_library)
unset(_ferry_package)
