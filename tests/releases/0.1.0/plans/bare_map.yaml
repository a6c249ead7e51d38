layers.*.mlp.up_proj: colwise
layers.*.mlp.down_proj: rowwise
layers.*.self_attn: replicate
