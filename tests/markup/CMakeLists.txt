infer_unit_tests(USES infer_markup)
