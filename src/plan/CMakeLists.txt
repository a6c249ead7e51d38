pkg_check_modules(YAML REQUIRED IMPORTED_TARGET yaml-0.1)
infer_layer(plan USES infer_ops infer_readers PkgConfig::YAML)
