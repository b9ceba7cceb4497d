# docker compose -f docker-compose.yml -f docker-compose.gpu.yml up -d --build
# Needs NVIDIA's driver and Container Toolkit on the host.

x-gpu: &gpu
  build:
    args: {TORCH: cuda}
  deploy:
    resources:
      reservations:
        devices:
          - {driver: nvidia, count: all, capabilities: [gpu]}

services:
  pipeline: *gpu
  trainer: *gpu
