# Only the MLP is split: one all-reduce a layer in place of two. It may pay where the link between
# the GPUs is slow and the MLP holds most of the weights. The price is that every rank keeps all of
# attention's weights, and the whole KV cache.
#
#     infer plan --tp 2 --sharding configs/replicated_attention.yaml
tp_plan:
  self_attn: replicate
  # What no rule reaches keeps the default: the MLP, the embedding and the output head are split.
