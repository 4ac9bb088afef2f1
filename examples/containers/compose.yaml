# The daemon with one GPU, and nginx beside it. docs/containers.md has the steps.
name: gpussl

services:
  gpussl:
    image: gpussl:0.3.0
    build:
      context: ../..
      dockerfile: examples/containers/Containerfile
      target: daemon
    # The daemon exits when its GPU fails, since only a new process can start CUDA again.
    restart: unless-stopped
    network_mode: none
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # Keys stay out of swap and core dumps.
    ulimits:
      memlock: -1
      core: 0
    volumes:
      - socket:/run/gpussl
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]

  # This needs no GPU, and signs on the CPU whenever the daemon is away.
  nginx:
    image: gpussl-nginx:0.3.0
    build:
      context: ../..
      dockerfile: examples/containers/Containerfile
      target: nginx
    restart: unless-stopped
    cpus: 4
    read_only: true
    tmpfs: [/tmp]
    security_opt: ["no-new-privileges:true"]
    ports: ["127.0.0.1:8443:8443"]
    volumes:
      - socket:/run/gpussl:ro
      - ${TLS_FOLDER:?name a folder that holds tls.crt and tls.key}:/run/secrets/tls:ro

volumes:
  socket:
