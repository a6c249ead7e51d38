# Built from the layers' objects, not their archives, so that a name defined twice fails the link.
add_library(infer SHARED)
foreach(layer base checkpoint text grammar markup graph readers ops models plan machines runtime
              speculation engine search)
  target_sources(infer PRIVATE $<TARGET_OBJECTS:infer_${layer}>)
endforeach()
target_link_libraries(infer PRIVATE infer_engine infer_cuda_loader)
# Machines compare their build ids.
target_link_options(infer PRIVATE -Wl,--build-id
  -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/engine/exports.map)
set_target_properties(infer PROPERTIES
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

infer_add_folders()
