# A sanitized library loads only into a sanitized program.
if(INFER_SANITIZE)
  return()
endif()

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/glue/exports.map)
add_library(infer-python MODULE glue/glue.c glue/request.c ${PROJECT_SOURCE_DIR}/src/cli/values.c)
target_link_libraries(infer-python PRIVATE infer_frontend infer)
target_link_options(infer-python PRIVATE LINKER:--version-script=${exports} LINKER:--no-undefined)
set_target_properties(infer-python PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  LINK_DEPENDS ${exports}
  INSTALL_RPATH $ORIGIN
  BUILD_WITH_INSTALL_RPATH ON)
configure_file(launcher.sh bin/infer @ONLY)

# The package as links, so that PYTHONPATH=build/python imports it with nothing installed.
set(package ${CMAKE_CURRENT_BINARY_DIR}/infer)
file(REMOVE_RECURSE ${package})
file(MAKE_DIRECTORY ${package}/bin ${package}/lib)
file(GLOB sources CONFIGURE_DEPENDS infer/*.py infer/py.typed)
foreach(source ${sources} ${system_packages})
  get_filename_component(name ${source} NAME)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()
file(CREATE_LINK ../../../libinfer-python.so ${package}/lib/libinfer-python.so SYMBOLIC)
file(CREATE_LINK ../../../infer ${package}/bin/infer SYMBOLIC)
