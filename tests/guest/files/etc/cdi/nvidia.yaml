# A stand-in L4 for Podman, named as `nvidia-ctk cdi generate` names cards. It brings only an nvidia-smi.
cdiVersion: 0.5.0
kind: nvidia.com/gpu
devices:
  - {name: all, containerEdits: {env: [STAND_IN=all]}}
  - {name: GPU-p0, containerEdits: {env: [STAND_IN=p0]}}
containerEdits:
  mounts:
    - {hostPath: /opt/cards/cdi-nvidia-smi, containerPath: /usr/local/bin/nvidia-smi, options: [ro, bind]}
