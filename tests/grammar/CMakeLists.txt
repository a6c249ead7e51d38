infer_unit_tests(USES infer_test_engine infer_engine infer_cuda_loader)

add_executable(grammar_walk walk.c ${PROJECT_SOURCE_DIR}/src/frontend/constraint_json.c
                            ${PROJECT_SOURCE_DIR}/src/frontend/format.c)
target_link_libraries(grammar_walk PRIVATE infer_grammar)
if(TARGET infer_command)
  infer_python_tests()
endif()
