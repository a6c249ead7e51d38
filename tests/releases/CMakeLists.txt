infer_python_tests()

# It takes nothing from today's sources, and links to the shared library as a user's program does.
add_executable(releases_program_test program_test.c)
target_compile_definitions(releases_program_test PRIVATE SOURCE_ROOT="${PROJECT_SOURCE_DIR}")
target_link_libraries(releases_program_test PRIVATE infer PkgConfig::CMOCKA)
add_test(NAME releases/program_test COMMAND releases_program_test)
