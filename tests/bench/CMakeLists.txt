# ferry-bench checks every subject's bytes and fails on a difference. No test looks at a time.
add_test(NAME ferry-bench COMMAND ferry-bench --quick --platform host)
set_tests_properties(ferry-bench PROPERTIES TIMEOUT 300)

ferry_add_standin_test(ferry-bench PERSONALITIES cuda-13.0 hip-6.3
                       ARGUMENTS --quick transfer readback algorithms)
