# A sanitizer replaces malloc too, so this test cannot run under one.
if(NOT INFER_SANITIZE)
  infer_unit_tests(USES infer_test_engine infer_search infer_engine infer_cuda_loader ${CMAKE_DL_LIBS})
  target_sources(faults_allocation_test PRIVATE shortage.c ${PROJECT_SOURCE_DIR}/src/base/arena.c)
  target_compile_definitions(faults_allocation_test PRIVATE ARENA_BLOCK_BYTES=0)
  target_sources(faults_machines_test PRIVATE shortage.c)
  target_link_libraries(faults_machines_test PRIVATE infer_thread_transport infer_cuda_loader)
endif()
