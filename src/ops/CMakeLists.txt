infer_layer(ops USES infer_graph)
