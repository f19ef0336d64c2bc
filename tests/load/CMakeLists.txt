# These are the small versions. The `load` suite passes larger numbers.
add_library(load STATIC census.c crowd.c traffic.c)
target_include_directories(load PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(load PUBLIC cargo ferry_standin PkgConfig::CMOCKA)

ferry_add_test(load_crowd_test SOURCES crowd_test.c LIBRARIES load)
ferry_add_standin_test(load_crowd_test PERSONALITIES cuda-13.0 hip-7.0 SCHEDULES random)

ferry_add_test(load_soak_test SOURCES soak_test.c LIBRARIES load failing_malloc)
if(FERRY_SANITIZE)
  target_compile_definitions(load_soak_test PRIVATE IS_SANITIZED)
endif()
ferry_add_standin_test(load_soak_test PERSONALITIES cuda-13.0)

# An exit can come between a thread's end and its join, or while only pinned memory, which
# LeakSanitizer does not search, points to a feed. The test lingers at exit by itself.
set(at_exit TSAN_OPTIONS=report_thread_leaks=0:atexit_sleep_ms=0 ASAN_OPTIONS=detect_leaks=0)
ferry_add_test(load_process_test SOURCES process_test.c LIBRARIES load)
set_tests_properties(load_process_test PROPERTIES ENVIRONMENT "${at_exit}")
ferry_add_standin_test(load_process_test PERSONALITIES cuda-13.0 hip-7.0 ENVIRONMENT ${at_exit})

ferry_add_test(load_fault_test NO_CTEST SOURCES fault_test.c LIBRARIES load)
ferry_add_standin_test(load_fault_test PERSONALITIES cuda-13.0 hip-7.0)

ferry_add_test(load_unload_test NO_CTEST SOURCES unload_test.c LIBRARIES ${CMAKE_DL_LIBS})
target_include_directories(load_unload_test PRIVATE ${PROJECT_SOURCE_DIR}/include)
add_dependencies(load_unload_test ferry)
add_test(NAME load_unload_test COMMAND load_unload_test $<TARGET_FILE:ferry> 1)
# LeakSanitizer guesses where a loaded library's thread-local memory is, and crashes when wrong.
set(no_guessing ASAN_OPTIONS=intercept_tls_get_addr=0)
set_tests_properties(load_unload_test PROPERTIES ENVIRONMENT ${no_guessing})
ferry_add_standin_test(load_unload_test PERSONALITIES cuda-13.0 ARGUMENTS $<TARGET_FILE:ferry> 2
                       ENVIRONMENT ${no_guessing})
