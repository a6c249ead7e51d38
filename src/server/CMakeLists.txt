pkg_check_modules(CRYPTO REQUIRED IMPORTED_TARGET libcrypto)
pkg_check_modules(MICROHTTPD REQUIRED IMPORTED_TARGET libmicrohttpd)
infer_layer(server USES infer_frontend PkgConfig::CRYPTO PkgConfig::MICROHTTPD)
