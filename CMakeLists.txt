cmake_minimum_required(VERSION 3.22)
project(infer VERSION 0.2.0 LANGUAGES C)

option(INFER_WERROR "Treat warnings as errors" OFF)
option(INFER_TESTS "Build the tests, if cmocka and Python are installed" ON)
set(INFER_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

set(host_options -Wall -Wextra -Wshadow -Wformat=2 -Wno-format-nonliteral -Wvla -Werror=switch
                 -Wno-missing-field-initializers -fno-semantic-interposition)
if(INFER_WERROR)
  list(APPEND host_options -Werror)
endif()
if(INFER_SANITIZE)
  # Reports need only line numbers, and full debug information doubles the time to compile.
  list(APPEND host_options -g1 -fsanitize=${INFER_SANITIZE} -fno-sanitize-recover=all)
  string(REPLACE "," "$<COMMA>" sanitizers "${INFER_SANITIZE}")
  add_link_options("$<HOST_LINK:-fsanitize=${sanitizers}>")
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${host_options}>"
                    "$<$<COMPILE_LANGUAGE:C>:-Wmissing-prototypes;-D_GNU_SOURCE>")
include_directories(include src kernels)

find_package(Threads REQUIRED)
include(cmake/system_packages.cmake)

include(cmake/layers.cmake)
include(cmake/cuda.cmake)
add_subdirectory(kernels)
add_subdirectory(src)
add_subdirectory(python)
add_subdirectory(tools)

# What it takes to run a model from the build folder, and no more.
add_custom_target(runnable)
add_dependencies(runnable infer_command)
if(TARGET infer-cuda)
  add_dependencies(runnable infer-cuda)
endif()

if(SKBUILD)
  include(cmake/wheel.cmake)
else()
  include(cmake/install.cmake)
  enable_testing()
  add_subdirectory(tests)
endif()
