# Finds CUDA. Without it the project needs no C++ compiler.
#
# INFER_HAVE_CUDA       CXX and CUDA are enabled, and the target infer_cuda_headers gives NVIDIA's
#                       headers, nccl.h among them
# INFER_HAVE_GPU_CODE   nvcc builds the kernels; a sanitized build runs them only on the simulator
# INFER_HAVE_SIMULATOR  the tests may use infer_sim and infer_sim_sources

set(INFER_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO for where it can be")
if(NOT INFER_CUDA)
  return()
endif()

find_package(CUDAToolkit QUIET)
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
set(missing "")
if(NOT CUDAToolkit_NVCC_EXECUTABLE)
  set(missing "the CUDA Toolkit (CUDAToolkit_ROOT says where it is)")
elseif(CUDAToolkit_VERSION VERSION_LESS 11.8)
  set(missing "CUDA 11.8 or later, not ${CUDAToolkit_VERSION}")
elseif(NOT TARGET CUDA::cublas)
  set(missing "cuBLAS")
elseif(NOT NCCL_INCLUDE_DIR)
  set(missing "nccl.h (install libnccl-dev, or set NCCL_INCLUDE_DIR)")
endif()

if(missing)
  set(level STATUS)
  if(NOT INFER_CUDA STREQUAL "AUTO")
    set(level FATAL_ERROR)
  elseif(CUDAToolkit_NVCC_EXECUTABLE)
    set(level WARNING) # whoever has a toolkit expects it to be used
  endif()
  message(${level} "The CUDA back end is not built: it needs ${missing}")
  return()
endif()

set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE} CACHE FILEPATH "CUDA compiler")
set(CMAKE_CUDA_ARCHITECTURES "80-real;90" CACHE STRING "GPU architectures")
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CUDA_STANDARD 17)
enable_language(CXX CUDA)
if(INFER_WERROR)
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>")
endif()
set(INFER_HAVE_CUDA ON)
if(NOT INFER_SANITIZE)
  set(INFER_HAVE_GPU_CODE ON)
endif()

# CUDA 13 moved headers that cuda_fp16.h needs into cccl/, which only nvcc searches by itself.
list(TRANSFORM CUDAToolkit_INCLUDE_DIRS APPEND /cccl OUTPUT_VARIABLE cccl_folders)
add_library(infer_cuda_headers INTERFACE)
target_include_directories(infer_cuda_headers SYSTEM INTERFACE
  ${CUDAToolkit_INCLUDE_DIRS} ${cccl_folders} ${NCCL_INCLUDE_DIR})

# The simulator switches between threads in x86-64 assembly.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set(INFER_HAVE_SIMULATOR ON)
endif()

# infer_sim_sources(TARGET file.cu...): adds the files to TARGET as C++, and links the simulator.
# Each is compiled through a one-line file, so that another target may still give it to nvcc.
function(infer_sim_sources target)
  foreach(source ${ARGN})
    get_filename_component(path ${source} ABSOLUTE)
    file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${path})
    set(wrapper ${PROJECT_BINARY_DIR}/simulated/${name}.cpp)
    file(CONFIGURE OUTPUT ${wrapper} CONTENT "#include \"${path}\"\n")
    target_sources(${target} PRIVATE ${wrapper})
  endforeach()
  target_link_libraries(${target} PUBLIC infer_sim)
endfunction()
