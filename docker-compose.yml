# `make .env` generates the secrets; then `docker compose up --detach`. See docs/guides/team.md.
# It needs Docker Compose 2.24 or later.
name: trainprobe

x-image: &image
  build:
    context: .
    args:
      TORCH_BUILD: ${TORCH_BUILD:-}
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-server-environment: &server-environment
  TRAINPROBE_DATABASE_URL: postgresql://trainprobe:${POSTGRES_PASSWORD:?run make .env}@postgres:5432/trainprobe
  TRAINPROBE_BROKER_URL: &broker redis://:${REDIS_PASSWORD:?run make .env}@redis:6379/0
  TRAINPROBE_LOG_FORMAT: json

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: trainprobe
      POSTGRES_DB: trainprobe
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run make .env}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, trainprobe]
      interval: 5s
      retries: 12

  # Redis carries only notifications of waiting runs, so it needs no persistence.
  redis:
    image: redis:8
    restart: unless-stopped
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?run make .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run make .env}
    ports: ["${REDIS_ADDRESS:-127.0.0.1}:6379:6379"]
    healthcheck:
      test: [CMD, redis-cli, -e, ping]
      interval: 5s
      retries: 12

  migrate:
    <<: *image
    restart: "no"
    command: [trainprobe, migrate]
    environment:
      <<: *server-environment
      TRAINPROBE_TOKEN: ${ADMIN_TOKEN:?run make .env}
      TRAINPROBE_WORKER_TOKEN: ${WORKER_TOKEN:?run make .env}
    depends_on:
      postgres: { condition: service_healthy }

  server:
    <<: *image
    restart: unless-stopped
    command: [trainprobe, server]
    environment:
      <<: *server-environment
      TRAINPROBE_HOST: 0.0.0.0
      TRAINPROBE_ALLOWED_HOSTS: server,${ALLOWED_HOSTS:-}
      FORWARDED_ALLOW_IPS: ${PROXY_ADDRESSES:-${NETWORK:-172.29.87}.1}
      TRAINPROBE_PUBLIC_URL: ${PUBLIC_URL:-http://localhost:8765}
    env_file: [{ path: server.env, required: false }]
    volumes: ["files:/var/lib/trainprobe"]
    ports: ["${SERVER_ADDRESS:-127.0.0.1}:8765:8765"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8765/readyz')"]
      interval: 10s
      timeout: 10s
      start_period: 20s
    depends_on:
      migrate: { condition: service_completed_successfully }
      redis: { condition: service_healthy }

  worker:
    <<: *image
    restart: unless-stopped
    command: [trainprobe, worker]
    # The worker needs these to start jobs as another user, give them their folders, see which
    # files they are still writing, kill their stray processes, and clean up.
    user: "0"
    cap_add: [SETUID, SETGID, CHOWN, SYS_PTRACE, KILL, DAC_OVERRIDE]
    stop_grace_period: 130s # time for a launched job to save, and for its files to be uploaded
    shm_size: 8gb # DataLoader workers pass batches through it
    environment:
      TRAINPROBE_URL: http://server:8765
      TRAINPROBE_TOKEN: ${WORKER_TOKEN:?run make .env}
      TRAINPROBE_BROKER_URL: *broker
      TRAINPROBE_LOG_FORMAT: json
      TRAINPROBE_WORKER_NAME: ${WORKER_NAME:-main}
      TRAINPROBE_JOB_USER: job
      TRAINPROBE_DATA: /data
      TRAINPROBE_ISOLATION: unguarded # probe on older kernels too, since /data is read-only
      TRAINPROBE_PASS_ENV: ${PASS_ENV:-HF_*}
    env_file: [{ path: jobs.env, required: false }]
    volumes: ["worker:/var/lib/trainprobe", "${DATA_FOLDER:-./data}:/data:ro"]
    healthcheck:
      test: [CMD, python, -c, "import psutil; assert any('trainprobe_worker.slot' in (p.info['cmdline'] or ()) for p in psutil.process_iter(['cmdline']))"]
      interval: 30s
      start_period: 30s
    depends_on:
      server: { condition: service_healthy }

# A proxy on the host arrives from the gateway, which is trusted only if its address is known.
networks:
  default:
    ipam:
      config:
        - subnet: ${NETWORK:-172.29.87}.0/24
          gateway: ${NETWORK:-172.29.87}.1

volumes:
  database:
  files:
  worker:
