# The bridge itself, with a Docker client for its pools. compose.yaml builds it.
FROM docker.io/library/rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --profile dist --locked

FROM docker.io/library/debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates git tmux && rm -rf /var/lib/apt/lists/*
COPY --from=docker.io/library/docker:cli /usr/local/bin/docker /usr/local/bin/
COPY --from=build /source/target/dist/cli-bridge /usr/local/bin/
ENV BRIDGE_HOST=0.0.0.0 BRIDGE_DATA_DIR=/var/lib/cli-bridge
EXPOSE 3344
ENTRYPOINT ["cli-bridge"]
