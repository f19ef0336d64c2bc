# The C blocks of each page are one program, which must succeed.
function(add_page_test page)
  cmake_path(GET page STEM stem)
  string(MAKE_C_IDENTIFIER manual_${stem} name)
  add_custom_command(OUTPUT ${name}.c
    COMMAND ${CMAKE_COMMAND} -DPAGE=${PROJECT_SOURCE_DIR}/${page} -DOUTPUT=${name}.c
            -P ${CMAKE_CURRENT_SOURCE_DIR}/extract.cmake
    DEPENDS ${PROJECT_SOURCE_DIR}/${page} extract.cmake)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE ferry)
  add_test(NAME ${name} COMMAND ${name})
  ferry_add_standin_test(${name} PERSONALITIES cuda-13.0)
endfunction()

add_page_test(README.md)
add_page_test(docs/c-api.md)
