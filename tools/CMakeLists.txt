add_executable(ferry-info info.c)
target_link_libraries(ferry-info PRIVATE ferry)
