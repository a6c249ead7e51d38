infer_layer(readers USES infer_graph infer_checkpoint PkgConfig::PCRE2)
# So that the quantizer rounds alike on every machine, and its loops have no branches.
set_source_files_properties(quantizer.c PROPERTIES
  COMPILE_OPTIONS "-ffp-contract=off;-fno-trapping-math")
