# The Python wheel, which scikit-build-core builds. Its prefix is the package's own folder, but the
# man page, the completions and the like go under the environment's share/.
set(CMAKE_INSTALL_LIBDIR lib)
set(CMAKE_INSTALL_DATAROOTDIR ${SKBUILD_DATA_DIR}/share)
include(${CMAKE_CURRENT_LIST_DIR}/install.cmake)

# A wheel holds no links, so the library's file is named as its SONAME.
set_target_properties(infer PROPERTIES VERSION ${PROJECT_VERSION_MAJOR})
# Its own library wins over another in LD_LIBRARY_PATH.
target_link_options(infer_to_install PRIVATE LINKER:--disable-new-dtags)

# NVIDIA's wheels lie beside the package: cuBLAS in cu13 or, before CUDA 13, in cublas.
if(TARGET infer-cuda)
  set(nvidia $ORIGIN/../../nvidia)
  set_target_properties(infer-cuda PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH
    "${nvidia}/cu${CUDAToolkit_VERSION_MAJOR}/lib;${nvidia}/cublas/lib;${nvidia}/nccl/lib")
endif()

install(TARGETS infer-python DESTINATION lib)
install(FILES ${system_packages} DESTINATION .)
install(PROGRAMS ${PROJECT_BINARY_DIR}/python/bin/infer DESTINATION ${SKBUILD_SCRIPTS_DIR})
