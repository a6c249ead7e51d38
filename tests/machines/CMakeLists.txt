add_library(infer_thread_transport STATIC thread_transport.c)
target_include_directories(infer_thread_transport PUBLIC .)
target_link_libraries(infer_thread_transport PUBLIC infer_engine)

infer_unit_tests(USES infer_thread_transport infer_test_engine infer_engine infer_cuda_loader)
target_link_options(machines_engines_test PRIVATE LINKER:--wrap=resources_free_share)
# Open MPI is not built for the sanitizers.
if(NOT INFER_SANITIZE)
  infer_python_tests()
  infer_long_tests(machines/test_network)
endif()
