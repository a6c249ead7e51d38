infer_layer(frontend USES infer_base PkgConfig::CRYPTO)
