infer_layer(markup USES infer_grammar)
