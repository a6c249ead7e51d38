set(INFER_MPI AUTO CACHE STRING "Build the module for several machines: ON, OFF, or AUTO")
if(NOT INFER_MPI)
  return()
endif()

pkg_check_modules(OPEN_MPI QUIET IMPORTED_TARGET ompi-c)
if(NOT OPEN_MPI_FOUND)
  set(level FATAL_ERROR)
  if(INFER_MPI STREQUAL "AUTO")
    set(level STATUS)
  endif()
  message(${level} "The module for several machines is not built: it needs libopenmpi-dev")
  return()
endif()

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
add_library(infer-mpi MODULE module.c ${PROJECT_SOURCE_DIR}/src/base/error.c)
target_link_libraries(infer-mpi PRIVATE PkgConfig::OPEN_MPI ${CMAKE_DL_LIBS})
target_link_options(infer-mpi PRIVATE LINKER:--version-script=${exports})
# Built with its installed search path, which CMake would otherwise pad with empty entries.
set_target_properties(infer-mpi PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} LINK_DEPENDS ${exports} BUILD_WITH_INSTALL_RPATH ON)
add_dependencies(infer_machines infer-mpi)
