add_library(failing_malloc STATIC failing_malloc.c)
target_include_directories(failing_malloc PUBLIC ${PROJECT_SOURCE_DIR}/tests)
# Under a sanitizer the linker also wraps the references of shared libraries.
set_target_properties(failing_malloc PROPERTIES C_VISIBILITY_PRESET default)
foreach(function IN ITEMS malloc calloc realloc aligned_alloc posix_memalign vasprintf free mmap
                          munmap pthread_create)
  target_link_options(failing_malloc INTERFACE LINKER:--wrap=${function})
endforeach()

# The sweeps would miss an allocation that is made in any other way.
add_test(NAME every_allocation_can_be_failed
         COMMAND ${CMAKE_NM} --dynamic --undefined-only $<TARGET_FILE:ferry>)
set_tests_properties(every_allocation_can_be_failed PROPERTIES
  PASS_REGULAR_EXPRESSION " malloc"
  FAIL_REGULAR_EXPRESSION
    " (strn?dup|asprintf|reallocarray|memalign|p?valloc|getline|open_memstream|mmap64|mremap)")

add_library(cargo STATIC cargo.c)
target_include_directories(cargo PUBLIC ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/include
                                 PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(cargo PUBLIC ferry_static)
