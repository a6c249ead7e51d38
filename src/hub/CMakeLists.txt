# Only the command links this layer, so that the library needs neither libcurl nor OpenSSL.
infer_layer(hub USES infer_base infer_checkpoint PkgConfig::CURL PkgConfig::CRYPTO)
