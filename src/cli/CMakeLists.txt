infer_layer(cli USES infer_frontend infer_hub infer_server infer_plan PkgConfig::EDIT)
file(GLOB parts CONFIGURE_DEPENDS batch/*.c bench/*.c generate/*.c plan/*.c vllm/*.c)
target_sources(infer_cli PRIVATE ${parts})

add_executable(infer_command main.c)
target_link_libraries(infer_command PRIVATE infer_cli infer)
set_target_properties(infer_command PROPERTIES
  OUTPUT_NAME infer
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  BUILD_RPATH_USE_ORIGIN ON)

# The writers of the man page and the completions run during the build, where
# a sanitizer has no place.
if(NOT INFER_SANITIZE)
  add_subdirectory(manual)
endif()
