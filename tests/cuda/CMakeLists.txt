if(NOT INFER_HAVE_CUDA)
  return()
endif()

if(INFER_HAVE_SIMULATOR)
  # The unchanged back end and kernels, on simulated GPUs.
  file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/cuda/*.cu)
  add_library(infer_sim_kernels STATIC)
  infer_sim_sources(infer_sim_kernels ${kernels})
  add_library(infer_cuda_sim STATIC linked_backend.c)
  target_link_libraries(infer_cuda_sim PUBLIC infer_cuda_host infer_sim_kernels)

  add_executable(infer-sim ${PROJECT_SOURCE_DIR}/src/cli/main.c)
  target_link_libraries(infer-sim PRIVATE infer_cli infer_search infer_engine infer_cuda_sim)
  set_target_properties(infer-sim PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()

if(NOT INFER_HAVE_TESTS)
  return()
endif()

function(add_suites program prefix)
  add_executable(${program} suites.c large_suite.c far_suite.c fusion_suite.c peaks.c
                            quantized_suite.c sampling_suite.c linked_backend.c)
  target_link_libraries(${program} PRIVATE infer_op_suite infer_cpu_backend ${ARGN})
  foreach(suite ops large far fusion shared spread nccl_alone nccl oneshot_shared oneshot
                deterministic_ops sampling quantized)
    add_test(NAME ${prefix}/${suite}_test COMMAND ${program} ${suite})
    set_tests_properties(${prefix}/${suite}_test PROPERTIES SKIP_RETURN_CODE 77)
  endforeach()
endfunction()

if(INFER_HAVE_GPU_CODE)
  add_suites(cuda_suites gpu infer_cuda)
endif()
if(INFER_HAVE_SIMULATOR)
  add_suites(cuda_suites_sim cuda infer_cuda_sim)
  set_tests_properties(cuda/far_test PROPERTIES ENVIRONMENT INFER_SIM_MEMORY_MIB=10240)
  infer_unit_tests(USES infer_op_suite infer_cuda_sim)
  infer_long_tests(cuda/deterministic_test cuda/lifecycle_test)
  target_link_libraries(cuda_collectives_test PRIVATE infer_test_engine infer_engine infer_cuda_sim)
  target_link_libraries(cuda_deterministic_test PRIVATE infer_test_engine infer_engine infer_cuda_sim)
  target_link_libraries(cuda_devices_test PRIVATE infer_test_engine infer_engine infer_cuda_sim)
  target_link_libraries(cuda_drafts_test PRIVATE infer_test_engine infer_engine infer_cuda_sim)
  target_link_libraries(cuda_graph_test PRIVATE infer_test_engine infer_engine infer_cuda_sim)
  target_link_libraries(cuda_launches_test PRIVATE infer_test_engine infer_engine infer_cuda_sim)
  target_link_libraries(cuda_lifecycle_test PRIVATE infer_test_engine infer_engine infer_cuda_sim)
  target_link_libraries(cuda_self_check_test PRIVATE infer_test_engine infer_engine infer_cuda_sim)
  target_link_libraries(cuda_stages_test PRIVATE infer_test_engine infer_engine infer_cuda_sim)
  target_link_options(cuda_collectives_test PRIVATE
    LINKER:--wrap=gpu_oneshot_all_reduce,--wrap=gpu_oneshot_all_gather,--wrap=gpu_preload_oneshot
    LINKER:--wrap=cudaDeviceCanAccessPeer,--wrap=cudaGetDeviceCount,--wrap=cudaGetDeviceProperties
    LINKER:--wrap=cudaSetDevice,--wrap=cudaMemGetInfo,--wrap=cublasGemmEx)
  target_link_libraries(cuda_sampled_steps_test PRIVATE infer_test_engine infer_engine infer_cuda_sim)
  target_link_options(cuda_sampled_steps_test PRIVATE
    LINKER:--wrap=cudaMemcpyAsync,--wrap=runtime_start,--wrap=runtime_finish)
  target_link_options(cuda_drafts_test PRIVATE LINKER:--wrap=runtime_start)
  target_link_options(cuda_graph_test PRIVATE LINKER:--wrap=cudaStreamBeginCapture)
  target_link_options(cuda_lifecycle_test PRIVATE LINKER:--wrap=cuda_give_up,--wrap=pthread_timedjoin_np)
  target_link_options(cuda_devices_test PRIVATE LINKER:--wrap=dlopen,--wrap=dlsym,--wrap=cudaGetDeviceProperties
    LINKER:--wrap=cudaGetDeviceCount,--wrap=cudaDriverGetVersion,--wrap=cudaMemGetInfo)
endif()
if(INFER_HAVE_SIMULATOR AND INFER_HAVE_GPU_CODE)
  infer_python_tests()
  infer_long_tests(cuda/test_machine_code cuda/test_tools)
endif()
