# Gives the worker this machine's GPUs. It needs NVIDIA's container toolkit, and this in .env:
#   COMPOSE_FILE=docker-compose.yml:docker-compose.gpu.yml
services:
  worker:
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu, compute, utility]
