infer_layer(models USES infer_readers)
