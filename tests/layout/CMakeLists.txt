ferry_add_test(layout_test SOURCES layout_test.c reference.c LIBRARIES ferry_layout)
