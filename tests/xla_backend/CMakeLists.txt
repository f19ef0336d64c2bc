ferry_add_test(xla_backend_peers_test SOURCES peers_test.c LIBRARIES ferry::ferry ${CMAKE_DL_LIBS})
target_include_directories(xla_backend_peers_test PRIVATE ${PROJECT_SOURCE_DIR}/bench/peers/xla)
target_compile_definitions(xla_backend_peers_test PRIVATE
                           FERRY_XLA_PEERS_PATH="$<TARGET_FILE:ferry_xla_peers>")
add_dependencies(xla_backend_peers_test ferry_xla_peers)
