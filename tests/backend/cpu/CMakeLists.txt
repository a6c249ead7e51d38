infer_unit_tests(USES infer_op_suite infer_cpu_backend)

# Each of these programs tests the kernel set that its argument names.
function(infer_kernel_tests program prefix source libraries)
  add_executable(${program} ${source})
  target_link_libraries(${program} PRIVATE ${libraries} infer_op_suite infer_cpu_backend)
  foreach(set ${ARGN})
    add_test(NAME cpu/${prefix}_${set} COMMAND ${program} ${set})
    set_tests_properties(cpu/${prefix}_${set} PROPERTIES SKIP_RETURN_CODE 77)
  endforeach()
endfunction()

# On x86-64, the project in aarch64/ tests NEON.
if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  infer_kernel_tests(cpu_kernel_set kernels kernel_set.c "" reference neon)
  infer_kernel_tests(cpu_quantized quantized quantized.c "" reference neon neon-dotprod)
  return()
endif()

infer_kernel_tests(cpu_kernel_set kernels kernel_set.c "" reference avx2 avx512 avx512-bf16)
infer_kernel_tests(cpu_quantized quantized quantized.c ""
                   reference avx2 avx2-vnni avx512 avx512-vnni)

# The same sources on emulated intrinsics. These objects take the place of the library's.
set(emulated "")
function(infer_emulate name source)
  add_library(infer_emulated_${name} OBJECT ${PROJECT_SOURCE_DIR}/kernels/cpu/${source})
  target_compile_definitions(infer_emulated_${name} PRIVATE SANITIZED ${ARGN})
  set(emulated ${emulated} infer_emulated_${name} PARENT_SCOPE)
endfunction()

infer_emulate(avx2_vnni vector/integers.c EMULATED=256 EMULATED_VNNI)
infer_emulate(avx512 vector/kernels.c EMULATED=512)
infer_emulate(avx512_integers vector/integers.c EMULATED=512)
infer_emulate(avx512_vnni vector/integers.c EMULATED=512 EMULATED_VNNI)
infer_emulate(avx512_bf16 vector/bf16.c EMULATED=512)
foreach(target ${emulated})
  target_compile_options(${target} PRIVATE -O2 -mavx2 -mfma -mf16c -ffp-contract=off -Wno-psabi
                                           -include ${CMAKE_CURRENT_SOURCE_DIR}/emulated.h)
endforeach()
infer_emulate(sets kernel_set.c EMULATED)

# With a sanitizer's checks on every lane, they would take minutes.
if(NOT INFER_SANITIZE)
  infer_kernel_tests(cpu_kernel_set_emulated emulated_kernels kernel_set.c "${emulated}" avx512-bf16)
endif()
infer_kernel_tests(cpu_quantized_emulated emulated_quantized quantized.c "${emulated}"
                   avx2-vnni avx512 avx512-vnni)
