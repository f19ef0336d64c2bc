# A user's project, which builds against the Python package that ferry_DIR is in: a library for
# Python to load, and the program SOURCE, which has no Python.
cmake_minimum_required(VERSION 3.22)
project(extension C)

find_package(ferry 0.1 REQUIRED)

add_library(extension MODULE extension.c)
target_link_libraries(extension PRIVATE ferry::ferry)
add_executable(program ${SOURCE})
target_link_libraries(program PRIVATE ferry::ferry_xla)
