# One machine with unequal cards, one of which `--hardware` does not know by name.
#
#     infer plan --model MODEL --hardware configs/hardware/workstation.yaml --search
cards:
  RTX3080: {memory: 10GiB, bandwidth: 760GB/s, flops: 60TFLOPS}
gpus: [2xRTX4090, RTX3080]
link: {latency: 15us, bandwidth: 6GB/s} # slots with few lanes
