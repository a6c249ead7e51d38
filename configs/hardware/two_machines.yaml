# Two servers, each with four cards on PCIe, in one rack.
#
#     infer plan --model LARGE_MODEL --hardware configs/hardware/two_machines.yaml --search
machines:
  - gpus: 4xL40S
    count: 2
network: {latency: 30us, bandwidth: 100Gb/s}
