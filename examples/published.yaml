# The site in reports/ comes from this file, on a machine without a GPU:
#   gpumatrix build -f examples/published.yaml --force --only '[ghr]*'
#   gpumatrix run -f examples/published.yaml --repeat 3 --only 'cpu*'
devices: [H100, RTX 4090, GTX 1080 Ti]
torch: 2.8.0
cuda: 12.8
cudnn: [9.29, bundled, 9.8, 9.7]

include:
  - {device: H100, torch: 2.16.0, cuda: 13.2, cudnn: bundled}
  - {device: RTX 4090, torch: 2.16.0, cuda: 13.2, cudnn: bundled}
  - {device: GTX 1080 Ti, torch: 2.16.0, cuda: 13.2, cudnn: bundled}
  - {device: H100, torch: 2.5.1, cuda: 12.4, cudnn: bundled}
  - {device: RTX 4090, torch: 2.5.1, cuda: 12.4, cudnn: bundled}
  - {device: GTX 1080 Ti, torch: 2.5.1, cuda: 12.4, cudnn: bundled}
  - {device: cpu, torch: 2.13.0}
  - {device: {name: cpu, count: 2}, torch: 2.13.0}
  - {device: cpu, torch: 2.16.0, cuda: 13.2, cudnn: bundled}
  - {device: cpu, torch: 2.8.0, cuda: 12.8, cudnn: bundled}
  - {device: cpu, torch: 2.5.1, cuda: 12.4, cudnn: bundled}
  - {device: cpu, torch: 1.13.1, cuda: 11.7, cudnn: bundled}
