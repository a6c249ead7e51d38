infer_layer(plan USES infer_ops infer_readers PkgConfig::YAML)
