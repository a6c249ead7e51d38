if(NOT INFER_HAVE_CUDA)
  return()
endif()

# The host code alone. The module gives it NVIDIA's libraries, and the tests also the simulator's.
infer_layer(cuda_host USES infer_gpu_layout infer_base infer_cuda_headers ${CMAKE_DL_LIBS})

if(NOT INFER_HAVE_GPU_CODE)
  return()
endif()

add_library(infer_cuda INTERFACE)
target_link_libraries(infer_cuda INTERFACE infer_cuda_host infer_cuda_kernels CUDA::cublas)
# The toolkit's folder is often unknown to the dynamic linker, and CMake takes it to be known.
target_link_options(infer_cuda INTERFACE LINKER:-rpath,${CUDAToolkit_LIBRARY_DIR})

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
add_library(infer-cuda MODULE module.c)
target_link_libraries(infer-cuda PRIVATE infer_cuda)
target_link_options(infer-cuda PRIVATE LINKER:--version-script=${exports} LINKER:--no-undefined)
set_target_properties(infer-cuda PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} LINK_DEPENDS ${exports})
