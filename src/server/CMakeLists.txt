infer_layer(server USES infer_frontend PkgConfig::CRYPTO PkgConfig::MICROHTTPD)
