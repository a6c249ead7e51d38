# Installing and packaging. Every path is relative to the prefix, so an installed copy can move.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(summary "Tensor-parallel inference for Hugging Face models")

# The command is linked again for installing. To make room for an edit at install time, CMake would
# pad the search path of build/infer with empty entries, which load libraries from the working folder.
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
add_executable(infer_to_install src/cli/main.c)
target_link_libraries(infer_to_install PRIVATE infer_cli infer)
set_target_properties(infer_to_install PROPERTIES
  OUTPUT_NAME infer
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/to_install
  INSTALL_RPATH "$ORIGIN/${bin_to_lib}"
  BUILD_WITH_INSTALL_RPATH ON)
install(TARGETS infer_to_install)
install(TARGETS infer EXPORT infer INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
if(TARGET infer-cuda)
  install(TARGETS infer-cuda DESTINATION ${CMAKE_INSTALL_LIBDIR}) # libinfer looks beside itself
endif()
if(TARGET infer-mpi)
  install(TARGETS infer-mpi DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
install(DIRECTORY include/ TYPE INCLUDE)
install(DIRECTORY configs DESTINATION ${CMAKE_INSTALL_DATADIR}/infer)
install(DIRECTORY docs/ tools/examples TYPE DOC)
install(FILES LICENSE TYPE DOC)
if(TARGET infer_manual)
  install(FILES ${PROJECT_BINARY_DIR}/infer.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
  install(FILES ${PROJECT_BINARY_DIR}/completions/infer
          DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
  install(FILES ${PROJECT_BINARY_DIR}/completions/_infer
          DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions)
endif()

# find_package(infer). As with the SONAME, only a new major version breaks older programs.
set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/infer)
install(EXPORT infer NAMESPACE infer:: FILE inferConfig.cmake DESTINATION ${cmake_folder})
write_basic_package_version_file(inferConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/inferConfigVersion.cmake DESTINATION ${cmake_folder})

file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/infer.pc.in infer.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/infer.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY ${summary})
set(CPACK_PACKAGE_DESCRIPTION "The infer command, libinfer and its header.")
set(CPACK_PACKAGE_CONTACT "The infer project")
set(CPACK_PACKAGE_FILE_NAME infer-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ca-certificates)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS openmpi-bin)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${PROJECT_SOURCE_DIR}/cmake/triggers) # runs ldconfig
set(CPACK_PRE_BUILD_SCRIPTS ${PROJECT_SOURCE_DIR}/cmake/deb_depends.cmake)
set(CPACK_INFER_BUILD ${PROJECT_BINARY_DIR})
include(CPack)
