infer_unit_tests(USES infer_test_engine infer_engine infer_cuda_loader)

if(TARGET infer_command)
  add_executable(grammar_walk walk.c)
  target_link_libraries(grammar_walk PRIVATE infer_frontend infer_engine infer_cuda_loader)
  infer_python_tests()
endif()
