# Gives ferry::ferry, ferry::ferry_static and, where it was built, ferry::ferry_xla.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/ferry-targets.cmake)
