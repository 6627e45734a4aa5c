# From the root of the repository: docker build -f deploy/Dockerfile -t tideline:0.1.0 .

# Both stages are Debian 12, so that the binary finds the C library it was linked against.
FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
# Cluster Autoscaler's chart and manifests run ./cluster-autoscaler.
RUN cargo build --release --locked --bin tideline \
    && install -D target/release/tideline /image/tideline \
    && install -m 644 LICENSE /image/LICENSE \
    && ln -s tideline /image/cluster-autoscaler

# The C library and CA certificates, with no shell or package manager.
FROM gcr.io/distroless/cc-debian12:nonroot
# Copying the directory keeps the link a link.
COPY --from=build /image/ /
WORKDIR /
# A number, because the kubelet cannot check runAsNonRoot against a name.
USER 65532:65532
EXPOSE 8085
ENTRYPOINT ["/tideline"]
