infer_unit_tests(USES infer_search infer_engine infer_cuda_loader)
infer_python_tests()
