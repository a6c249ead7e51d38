infer_layer(base USES PkgConfig::CJSON PkgConfig::UTF8PROC Threads::Threads m
            ${CMAKE_DL_LIBS})
