add_executable(stream_file stream_file.c)
target_link_libraries(stream_file PRIVATE ferry Threads::Threads)
