# These are groups of the conformance suite, so that they run wherever it does.
target_sources(conformance_test PRIVATE calls.c channels.c entering.c functions.c kernels.c
               streams.c values.c waits.c)

ferry_add_test(callback_cost_test SOURCES cost_test.c LIBRARIES ferry_static failing_malloc)
target_include_directories(callback_cost_test PRIVATE ${PROJECT_SOURCE_DIR}/src)
