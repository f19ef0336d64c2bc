ferry_add_test(queue_test SOURCES queue_test.c LIBRARIES ferry_feed)
