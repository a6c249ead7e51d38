# infer_layer(NAME [USES library...]): the static library infer_NAME, from this folder's C files.
function(infer_layer name)
  cmake_parse_arguments(layer "" "" "USES" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS *.c)
  add_library(infer_${name} STATIC ${sources})
  target_link_libraries(infer_${name} PUBLIC ${layer_USES})
endfunction()

# infer_unit_tests([USES library...]): a cmocka program and a test for each *_test.c in this folder.
function(infer_unit_tests)
  cmake_parse_arguments(test "" "" "USES" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS *_test.c)
  get_filename_component(folder ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  foreach(source ${sources})
    get_filename_component(stem ${source} NAME_WE)
    add_executable(${folder}_${stem} ${source})
    target_link_libraries(${folder}_${stem} PRIVATE ${test_USES} infer_test_support)
    add_test(NAME ${folder}/${stem} COMMAND ${folder}_${stem})
  endforeach()
endfunction()

# infer_python_tests(): a test for each test_*.py in this folder. INFER_BUILD names the build.
function(infer_python_tests)
  file(GLOB scripts CONFIGURE_DEPENDS test_*.py)
  get_filename_component(folder ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  foreach(script ${scripts})
    get_filename_component(stem ${script} NAME_WE)
    add_test(NAME ${folder}/${stem} COMMAND Python3::Interpreter -B -m unittest ${stem}
             WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
    set_tests_properties(${folder}/${stem} PROPERTIES
      LABELS python
      SKIP_REGULAR_EXPRESSION "\nOK \\(skipped="
      ENVIRONMENT "INFER_BUILD=${PROJECT_BINARY_DIR};PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/support")
  endforeach()
endfunction()

# infer_long_tests(TEST...): tools/test leaves these out, to stay quick. CI runs them.
function(infer_long_tests)
  set_property(TEST ${ARGN} APPEND PROPERTY LABELS long)
endfunction()

# Adds each folder here that has a CMakeLists.txt.
function(infer_add_folders)
  file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
  foreach(list ${lists})
    get_filename_component(folder ${list} DIRECTORY)
    add_subdirectory(${folder})
  endforeach()
endfunction()
