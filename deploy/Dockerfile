# From the repository's root: docker build -f deploy/Dockerfile -t oarlock:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /installed

FROM debian:bookworm-slim
# Debian keeps only the newest version of a package, so a pinned one would soon be gone.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates tini \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /installed/bin/oarlock /usr/local/bin/
USER 10001:10001
# Process 1 ignores any signal that it has no handler for, and a trainer has none for SIGTERM.
ENTRYPOINT ["tini", "--", "oarlock"]
CMD ["--help"]
