if(NOT TARGET infer-python)
  return()
endif()

infer_python_tests()
set(paths ${PROJECT_BINARY_DIR}/python ${PROJECT_SOURCE_DIR}/tests/hub ${PROJECT_SOURCE_DIR}/tests/server)
list(TRANSFORM paths PREPEND PYTHONPATH=path_list_append:)
get_directory_property(tests TESTS)
set_tests_properties(${tests} PROPERTIES ENVIRONMENT_MODIFICATION "${paths}")
