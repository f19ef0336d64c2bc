add_library(failing_malloc STATIC failing_malloc.c)
target_include_directories(failing_malloc PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_options(failing_malloc INTERFACE LINKER:--wrap=malloc,--wrap=calloc)

foreach(topic error fork log mutex sized wait worker)
  ferry_add_test(base_${topic}_test SOURCES ${topic}_test.c LIBRARIES ferry_base failing_malloc)
endforeach()
