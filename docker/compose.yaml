# The bridge in a container, with its slots beside it on the host's engine. docs/pools.md has the steps.
name: cli-bridge

services:
  bridge:
    build: { context: .., dockerfile: docker/Dockerfile }
    init: true
    restart: unless-stopped
    ports: ["127.0.0.1:3344:3344"]
    environment:
      BRIDGE_BEARER: ${BRIDGE_BEARER:?the token that clients must send}
      BRIDGE_BACKENDS: claude,echo
      CLAUDE_EXECUTOR: docker
      CLAUDE_DOCKER_WORKSPACE_ROOT: ${WORKSPACE_ROOT:?the directory that agents work in}
      # The engine resolves this path on the host.
      CLAUDE_DOCKER_HOST_CONFIG_DIR: ${HOME}/.claude
    volumes:
      - state:/var/lib/cli-bridge
      - /var/run/docker.sock:/var/run/docker.sock
      # Mounted at the same path as on the host, so that the bridge can check a request's cwd.
      - ${WORKSPACE_ROOT}:${WORKSPACE_ROOT}:ro

volumes:
  state:
