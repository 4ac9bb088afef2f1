# A GPU host and a front end, on one machine. On two, each takes its pair of services, and the gateway
# publishes its port. docs/containers.md has the steps.
name: gpussl-fleet

x-confined: &confined
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Keys stay out of swap and core dumps.
  ulimits: {memlock: -1, core: 0, nofile: 16384}

x-image: &image
  context: ../..
  dockerfile: examples/containers/Containerfile

# Each secret is mounted by its folder, since a renewal replaces the file.
services:
  keys:
    <<: *confined
    image: gpussl:0.3.0
    build: {<<: *image, target: daemon}
    command: serve --keys /run/secrets/keys --gateway-socket /run/gpussl/gateway.sock --gateway-group 10444
    user: "10443:10443"
    group_add: ["10444"]
    network_mode: none
    volumes:
      - gpu-host:/run/gpussl
      - ${FLEET_FOLDER:?name the folder that the manual has you fill}/keys:/run/secrets/keys:ro
    # Without these lines, the CPU signs.
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

  gateway:
    <<: *confined
    image: gpussl-fleet:0.3.0
    build: {<<: *image, target: fleet}
    command: gateway --listen :9837 --identity /run/secrets/fleet/gateway.pem --socket /run/gpussl/gateway.sock
    user: "10444:10444"
    volumes:
      - gpu-host:/run/gpussl:ro
      - ${FLEET_FOLDER}/gateway:/run/secrets/fleet:ro

  relay:
    <<: *confined
    image: gpussl-fleet:0.3.0
    pull_policy: never
    command: serve --identity /run/secrets/fleet/identity.pem --remote gateway:9837
    user: "10443:10443"
    depends_on: [gateway]
    volumes:
      - front-end:/run/gpussl
      - ${FLEET_FOLDER}/web1:/run/secrets/fleet:ro

  nginx:
    image: gpussl-nginx:0.3.0
    build: {<<: *image, target: nginx}
    restart: unless-stopped
    cpus: 4
    read_only: true
    tmpfs: [/tmp]
    security_opt: ["no-new-privileges:true"]
    depends_on: [relay]
    ports: ["127.0.0.1:8443:8443"]
    volumes:
      - front-end:/run/gpussl:ro
      - ${FLEET_FOLDER}/tls:/run/secrets/tls:ro

volumes:
  gpu-host:
  front-end:
