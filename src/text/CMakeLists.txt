infer_layer(text USES infer_base PkgConfig::PCRE2)
file(GLOB jinja_sources CONFIGURE_DEPENDS jinja/*.c)
target_sources(infer_text PRIVATE ${jinja_sources})
