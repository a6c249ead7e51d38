infer_layer(machines USES infer_base)
target_compile_definitions(infer_machines PRIVATE INFER_VERSION="${PROJECT_VERSION}")
add_subdirectory(mpi)
