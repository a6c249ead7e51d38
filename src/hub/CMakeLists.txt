# Only the command links this layer, so that the library needs neither libcurl nor OpenSSL.
pkg_check_modules(CURL REQUIRED IMPORTED_TARGET libcurl)
pkg_check_modules(CRYPTO REQUIRED IMPORTED_TARGET libcrypto)
infer_layer(hub USES infer_base infer_checkpoint PkgConfig::CURL PkgConfig::CRYPTO)
