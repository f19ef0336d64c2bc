function(extract_c_blocks page output)
  add_custom_command(OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DPAGE=${PROJECT_SOURCE_DIR}/${page} -DOUTPUT=${output}
            -P ${CMAKE_CURRENT_SOURCE_DIR}/extract.cmake
    DEPENDS ${PROJECT_SOURCE_DIR}/${page} extract.cmake)
endfunction()

# The C blocks of these pages are one program each, which must succeed.
function(add_page_test page)
  cmake_path(GET page STEM stem)
  string(MAKE_C_IDENTIFIER manual_${stem} name)
  extract_c_blocks(${page} ${name}.c)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE ferry)
  add_test(NAME ${name} COMMAND ${name})
  ferry_add_standin_test(${name} PERSONALITIES cuda-13.0)
endfunction()

add_page_test(README.md)
add_page_test(docs/c-api.md)

extract_c_blocks(docs/callbacks.md callbacks_page.h)
ferry_add_test(manual_callbacks SOURCES callbacks_test.c callbacks_page.h LIBRARIES ferry)
target_include_directories(manual_callbacks PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_options(manual_callbacks PRIVATE -Wno-missing-prototypes)
