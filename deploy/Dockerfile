# From the root of the repository:
#   docker build -f deploy/Dockerfile --build-arg TIDELINE_COMMIT="$(git rev-parse HEAD)" -t tideline:0.1.0 .

FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
# The build cannot ask git for the commit, because .git is not copied.
ARG TIDELINE_COMMIT
RUN cargo build --release --locked --bin tideline && deploy/image-files target/release/tideline /image

# deploy/build-image reads the image's settings from this stage.
FROM scratch
# Copying the directory keeps the link a link.
COPY --from=build /image/ /
WORKDIR /
# A number, because the kubelet cannot check runAsNonRoot against a name.
USER 65532:65532
EXPOSE 8085
ENTRYPOINT ["/tideline"]
LABEL org.opencontainers.image.title="Tideline"
LABEL org.opencontainers.image.description="A node-group autoscaler for Kubernetes on AWS"
LABEL org.opencontainers.image.licenses="Apache-2.0"
ARG TIDELINE_COMMIT
LABEL org.opencontainers.image.revision="$TIDELINE_COMMIT"
