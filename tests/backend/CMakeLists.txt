# The op and comm suites, for any back end.
add_library(infer_op_suite STATIC test_device.c schedule.c op_suite.c attention_case.c mixture_suite.c
                                  route_case.c experts_case.c scan_case.c sample_suite.c
                                  sample_case.c sample_reference.c comm_suite.c mla_suite.c delta_case.c
                                  delta_suite.c quantized_weights.c)
target_include_directories(infer_op_suite PUBLIC .)
target_link_libraries(infer_op_suite PUBLIC infer_test_support)

add_subdirectory(cpu)
