add_executable(stream_file stream_file.c)
target_link_libraries(stream_file PRIVATE ferry Threads::Threads)

if(TARGET ferry_xla)
  foreach(example IN ITEMS pjrt_channels pjrt_loop)
    add_executable(${example} ${example}.c)
    target_link_libraries(${example} PRIVATE ferry_xla)
  endforeach()
endif()

if(TARGET ferry_xla AND TARGET ferry_pjrt_headers)
  add_executable(pjrt_adopt pjrt_adopt.c)
  target_link_libraries(pjrt_adopt PRIVATE ferry_xla ferry_pjrt_headers ${CMAKE_DL_LIBS})
endif()
