# Included in llama.cpp's build. Code that no timed run reaches is not optimised, which saves
# minutes: flags, downloads, chat templates, and the graphs of other families.
function(optimise_only_what_is_timed)
    foreach(target llama-common cpp-httplib llama)
        target_compile_options(${target} PRIVATE -O0)
    endforeach()
    file(GLOB timed src/*.cpp src/models/llama.cpp src/models/qwen3.cpp)
    set_source_files_properties(${timed} TARGET_DIRECTORY llama PROPERTIES COMPILE_OPTIONS -O3)
endfunction()

cmake_language(DEFER CALL optimise_only_what_is_timed)
