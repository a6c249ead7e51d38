infer_unit_tests(USES infer_test_engine infer_engine infer_cuda_loader)

add_library(infer_test_engine STATIC test_engine.c given_drafts.c same_bits.c)
target_link_options(infer_test_engine INTERFACE LINKER:--undefined=give_drafts
  LINKER:--wrap=text_drafts_guess LINKER:--wrap=speculation_awaits_tokens)
target_include_directories(infer_test_engine PUBLIC .)
target_link_libraries(infer_test_engine PUBLIC infer_engine infer_test_support)
target_link_options(engine_loading_test PRIVATE
  LINKER:--wrap=safetensors_prefetch LINKER:--wrap=safetensors_release)
target_link_options(engine_stages_test PRIVATE
  LINKER:--wrap=runtime_start LINKER:--wrap=runtime_finish LINKER:--wrap=cpu_receive)
target_link_options(engine_batch_test PRIVATE LINKER:--wrap=runtime_start)
target_link_options(engine_memory_test PRIVATE
  LINKER:--wrap=madvise LINKER:--wrap=resources_free_bytes)

if(INFER_HAVE_SIMULATOR)
  add_executable(engine_batching_sim batching_sim.c)
  target_link_libraries(engine_batching_sim PRIVATE infer_test_engine infer_engine infer_cuda_sim)
  add_test(NAME engine/batching_sim COMMAND engine_batching_sim)
endif()
