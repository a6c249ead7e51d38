pkg_check_modules(CRYPTO REQUIRED IMPORTED_TARGET libcrypto)
infer_layer(frontend USES infer_base PkgConfig::CRYPTO)
