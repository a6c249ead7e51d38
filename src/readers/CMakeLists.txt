pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
infer_layer(readers USES infer_graph infer_checkpoint PkgConfig::PCRE2)
