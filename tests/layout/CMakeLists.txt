ferry_add_test(layout_test SOURCES layout_test.c reference.c LIBRARIES ferry_layout)
ferry_add_test(kernels_test SOURCES kernels_test.c LIBRARIES ferry_layout)
ferry_add_test(parallel_test SOURCES parallel_test.c LIBRARIES ferry_base)
ferry_add_test(numa_test SOURCES numa_test.c LIBRARIES ferry_base)
