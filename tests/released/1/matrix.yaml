torch: 2.13.0
devices: [cpu, H100]
cuda: 13.0
include:
  - {device: RX 5700, cuda: 13.0, expect: fail}
  - {device: cpu, name: slow, env: {OMP_NUM_THREADS: 1}}
