if(INFER_HAVE_TESTS AND INFER_HAVE_GPU_CODE)
  add_executable(gpu_ptx_test ptx_test.cu)
  target_include_directories(gpu_ptx_test PRIVATE ${PROJECT_SOURCE_DIR}/kernels/cuda)
  add_test(NAME gpu/ptx_test COMMAND gpu_ptx_test)
  set_tests_properties(gpu/ptx_test PROPERTIES SKIP_RETURN_CODE 77)
endif()

if(NOT INFER_HAVE_SIMULATOR)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(infer_sim SHARED ${sources})
target_include_directories(infer_sim PUBLIC . ${PROJECT_SOURCE_DIR}/kernels/cuda)
target_link_libraries(infer_sim PUBLIC infer_cuda_headers Threads::Threads)

# The library has NCCL's name, so dlopen("libnccl.so.2") finds it already loaded. An RPATH, unlike
# a RUNPATH, outranks an LD_LIBRARY_PATH that leads to the real one.
set_target_properties(infer_sim PROPERTIES OUTPUT_NAME nccl SOVERSION 2)
target_link_options(infer_sim INTERFACE LINKER:--disable-new-dtags
                              PRIVATE LINKER:-Bsymbolic-functions LINKER:-z,nodelete)

# Kernels are instrumented. The simulator is not: it tells the sanitizers what a GPU would do.
target_compile_options(infer_sim PRIVATE -O3 -fno-sanitize=all -fvisibility-inlines-hidden
  PUBLIC "$<$<COMPILE_LANGUAGE:CXX>:-fno-strict-aliasing;-Wno-unknown-pragmas>")
if(INFER_SANITIZE MATCHES address)
  target_compile_definitions(infer_sim PRIVATE SIM_ASAN)
elseif(INFER_SANITIZE MATCHES thread)
  target_compile_definitions(infer_sim PRIVATE SIM_TSAN)
endif()

if(NOT INFER_HAVE_TESTS)
  return()
endif()

add_executable(sim_ptx_test)
infer_sim_sources(sim_ptx_test ptx_test.cu)
add_test(NAME sim/ptx_test COMMAND sim_ptx_test)

add_executable(sim_language_test)
infer_sim_sources(sim_language_test language_test.cu)
target_link_libraries(sim_language_test PRIVATE infer_test_support)
add_test(NAME sim/language_test COMMAND sim_language_test)

add_executable(sim_planted)
infer_sim_sources(sim_planted planted.cu)

infer_unit_tests(USES infer_sim ${CMAKE_DL_LIBS})
infer_python_tests()
