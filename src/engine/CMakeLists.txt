infer_layer(engine USES infer_runtime infer_models infer_markup infer_grammar infer_cpu_backend
            infer_gpu_layout infer_speculation infer_machines)
file(GLOB parts CONFIGURE_DEPENDS machines/*.c)
target_sources(infer_engine PRIVATE ${parts})
target_compile_definitions(infer_engine PRIVATE INFER_VERSION="${PROJECT_VERSION}")
