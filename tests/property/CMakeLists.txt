set(checkpoints ${CMAKE_CURRENT_BINARY_DIR}/checkpoints)
set(support ${PROJECT_SOURCE_DIR}/tests/support)
add_custom_command(OUTPUT packed
  COMMAND ${CMAKE_COMMAND} -E env PYTHONPATH=${support}
          ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/pack_fixtures.py ${checkpoints}
  COMMAND ${CMAKE_COMMAND} -E touch packed
  DEPENDS pack_fixtures.py ${support}/packers.py)

add_executable(property_test property_test.c configs.c example.c judge.c noise.c poison.c run.c
                             sampling.c packed)
target_compile_definitions(property_test PRIVATE
  CHECKPOINTS="${checkpoints}" HAS_SIMULATOR=$<BOOL:${INFER_HAVE_SIMULATOR}>)
target_link_libraries(property_test PRIVATE infer_test_support infer_engine
  $<IF:$<BOOL:${INFER_HAVE_SIMULATOR}>,infer_cuda_sim,infer_cuda_loader>)
target_link_options(property_test PRIVATE
  LINKER:--wrap=cache_pool_take,--wrap=runtime_start
  LINKER:--wrap=scheduler_next_step,--wrap=supported_kernel_set)

# Multiples of 32 are the simulator's seeds.
if(INFER_SANITIZE MATCHES thread) # under which a seed takes 25 times as long
  add_test(NAME property/cpu_test COMMAND property_test 24 1 2)
else()
  add_test(NAME property/cpu_test COMMAND property_test 140 1 2)
endif()
if(INFER_HAVE_SIMULATOR)
  add_test(NAME property/simulator_test COMMAND property_test 10 0 32)
endif()
