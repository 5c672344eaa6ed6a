# Gives the worker this machine's GPUs. It needs NVIDIA's container toolkit.
#   docker compose -f docker-compose.yml -f docker-compose.gpu.yml up --detach
services:
  worker:
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu, compute, utility]
