ferry_add_test(xla_backend_test
  SOURCES calls.cc differential_test.cc feeds_test.cc gpu_test.cc main.cc program.cc
          programs_test.cc registration_test.cc rig.cc shapes_test.cc standin_platform.cc
          standin_stream.cc transfers_test.cc values.cc
  LIBRARIES ferry_xla_adapter ferry_standin)
# Nearly all of the time to compile goes on XLA's headers, so read them once and optimise nothing.
set_target_properties(xla_backend_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(xla_backend_test PRIVATE -O0 -g0)
foreach(call IN ITEMS upload upload_async download read_shape)
  target_link_options(xla_backend_test PRIVATE LINKER:--wrap=ferry_buffer_${call})
endforeach()
ferry_add_standin_test(xla_backend_test SCHEDULES late random)

add_test(NAME xla_backend_test.differential COMMAND xla_backend_test --differential)
set_tests_properties(xla_backend_test.differential PROPERTIES TIMEOUT 300)
ferry_add_standin_test(xla_backend_test SUFFIX differential ARGUMENTS --differential
                       PERSONALITIES cuda-13.0 hip-6.3)

if(NOT FERRY_XLA_IS_CURRENT)
  target_sources(xla_backend_test PRIVATE old_pjrt_test.cc)
  return()
endif()

target_sources(xla_backend_test PRIVATE
  pjrt/client_test.cc pjrt/clients.cc pjrt/differential_test.cc pjrt/gpu_test.cc
  pjrt/host_memory_test.cc pjrt/programs_test.cc)

ferry_add_test(xla_backend_peers_test SOURCES peers_test.c LIBRARIES ferry::ferry ${CMAKE_DL_LIBS})
target_include_directories(xla_backend_peers_test PRIVATE ${PROJECT_SOURCE_DIR}/bench/peers/xla)
target_compile_definitions(xla_backend_peers_test PRIVATE
                           FERRY_XLA_PEERS_PATH="$<TARGET_FILE:ferry_xla_peers>")
add_dependencies(xla_backend_peers_test ferry_xla_peers)

# clang-tidy on all that needs XLA, in one file for the same reason. Its analyzer looks into the
# sources that a file includes only if that file's name starts with UnifiedSource.
find_program(FERRY_CLANG_TIDY clang-tidy)
if(FERRY_CLANG_TIDY)
  set(folders ${PROJECT_SOURCE_DIR}/bench/peers/xla ${PROJECT_SOURCE_DIR}/adapters/xla
              ${CMAKE_CURRENT_SOURCE_DIR})
  set(unified ${CMAKE_CURRENT_BINARY_DIR}/UnifiedSource.cc)
  set(text "")
  set(inputs ${unified} ${PROJECT_SOURCE_DIR}/.clang-tidy)
  foreach(folder IN LISTS folders)
    file(GLOB_RECURSE files CONFIGURE_DEPENDS ${folder}/*.c ${folder}/*.cc ${folder}/*.h)
    list(APPEND inputs ${files})
    list(FILTER files INCLUDE REGEX "\\.cc$")
    list(FILTER files EXCLUDE REGEX "/old_pjrt_test") # It cannot be compiled with this XLA.
    foreach(file IN LISTS files)
      string(APPEND text "#include \"${file}\" // NOLINT(bugprone-suspicious-include)\n")
    endforeach()
  endforeach()
  file(GENERATE OUTPUT ${unified} CONTENT "${text}")

  get_target_property(xla_includes ferry_real_xla INTERFACE_INCLUDE_DIRECTORIES)
  list(TRANSFORM xla_includes PREPEND -isystem)
  set(tidy ${FERRY_CLANG_TIDY} --quiet --config-file=${PROJECT_SOURCE_DIR}/.clang-tidy)
  add_custom_command(OUTPUT tidy.stamp DEPENDS ${inputs} VERBATIM
    COMMAND ${tidy} "--header-filter=/(adapters/xla|peers/xla|xla_backend)/[a-z_/]+\\.(cc|h)$"
            ${unified} -- -std=c++17 -DNDEBUG ${xla_includes} -I${PROJECT_SOURCE_DIR}
            -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/tests
    COMMAND ${tidy} -p ${PROJECT_BINARY_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/peers_test.c
    COMMAND ${CMAKE_COMMAND} -E touch tidy.stamp)
  add_custom_target(xla_backend_tidy DEPENDS tidy.stamp)
endif()
