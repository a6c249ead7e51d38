infer_layer(grammar USES infer_text)
