# What `cmake --install` and `cpack` deliver.
include(CMakePackageConfigHelpers)

set(libraries ferry ferry_static)
set(pkg_config_files ferry)
set(left_out_headers "")
if(TARGET ferry_xla)
  list(APPEND libraries ferry_xla)
  list(APPEND pkg_config_files ferry-xla)
else()
  set(left_out_headers REGEX "/(xla|pjrt)\\.h$" EXCLUDE)
endif()

install(TARGETS ${libraries} EXPORT ferry)
install(DIRECTORY include/ferry TYPE INCLUDE ${left_out_headers})

if(FERRY_BUILD_TOOLS)
  file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(ferry-info ferry-bench PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})
  install(TARGETS ferry-info ferry-bench)
endif()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/ferry)
install(EXPORT ferry NAMESPACE ferry:: FILE ferry-targets.cmake DESTINATION ${package_folder})
# Every release keeps the promises of those before it.
write_basic_package_version_file(ferry-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/ferry-config.cmake ${PROJECT_BINARY_DIR}/ferry-config-version.cmake
        DESTINATION ${package_folder})

# Relative paths, so that the prefix can be chosen when installing, or moved afterwards.
set(pkg_config_folder ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
file(RELATIVE_PATH pkg_config_to_include ${pkg_config_folder} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
foreach(name IN LISTS pkg_config_files)
  configure_file(cmake/${name}.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_CONTACT "The ferry project")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
  include(CPack)
endif()
