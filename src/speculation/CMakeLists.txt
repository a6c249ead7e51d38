infer_layer(speculation USES infer_base)
