if(NOT INFER_HAVE_GPU_CODE)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cu)
add_library(infer_cuda_kernels STATIC ${sources})
target_link_libraries(infer_cuda_kernels PUBLIC CUDA::cudart_static)
# Left to itself, nvcc fuses a multiply and an add in one copy of a function and not in another, so
# a result would depend on its place in a tile. Kernels call fmaf where they want one.
target_compile_options(infer_cuda_kernels PRIVATE --fmad=false)
target_compile_options(infer_cuda_kernels PRIVATE -Xptxas=--warn-on-spills,--warn-on-local-memory-usage)
