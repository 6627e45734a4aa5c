# Pushing the tag vX.Y.Z makes a release. docs/releasing.md describes the settings, and how to run each step by hand.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

concurrency:
  group: release-${{ github.ref }}

env:
  PROJECT_URL: ${{ github.server_url }}/${{ github.repository }}
  IMAGE_REPOSITORY: ${{ vars.IMAGE_REPOSITORY }}
  CHART_REPOSITORY: ${{ vars.CHART_REPOSITORY }}
  # The binaries are built with these two, for --version and for the commands that `doctor` prints.
  TIDELINE_COMMIT: ${{ github.sha }}
  TIDELINE_IMAGE: ${{ vars.IMAGE_REPOSITORY }}

jobs:
  settings:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: deploy/release/check-settings "$GITHUB_REF_NAME"

  ci:
    needs: settings
    uses: ./.github/workflows/ci.yaml

  archive:
    needs: settings
    strategy:
      matrix:
        include:
          # A binary needs the C library that it was built with, and this one has glibc 2.34.
          - {platform: linux-amd64, runner: ubuntu-24.04, container: "docker.io/library/amazonlinux:2023"}
          - {platform: linux-arm64, runner: ubuntu-24.04-arm, container: "docker.io/library/amazonlinux:2023"}
          - {platform: darwin-amd64, runner: macos-15-intel, container: ""}
          - {platform: darwin-arm64, runner: macos-15, container: ""}
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    timeout-minutes: 90
    env:
      PLATFORM: ${{ matrix.platform }}
    steps:
      - if: matrix.container
        run: dnf install --assumeyes gcc git gzip tar
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: deploy/release/install-rust
      - run: cargo build --release --locked --bin tideline
      - run: deploy/release/pack-binary.py target/release/tideline "$PLATFORM" target
      - run: deploy/release/try-archive target/tideline-*.tar.gz
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: part-${{ matrix.platform }}
          path: target/tideline-*.tar.gz
          if-no-files-found: error

  image:
    needs: settings
    strategy:
      matrix:
        include:
          - {architecture: amd64, runner: ubuntu-24.04}
          - {architecture: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    # The image takes its C library and certificate authorities from this Debian 12.
    container: docker.io/library/rust:1.95-bookworm
    timeout-minutes: 60
    env:
      ARCHITECTURE: ${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Take Debian's security updates
        run: apt-get update && apt-get install --yes --only-upgrade ca-certificates libc6 libgcc-s1
      - run: cargo build --release --locked --bin tideline
      - run: deploy/build-image target/release/tideline "target/image-$ARCHITECTURE.tar"
        env:
          TIDELINE_SOURCE_URL: ${{ env.PROJECT_URL }}
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: part-image-${{ matrix.architecture }}
          path: target/image-*.tar
          if-no-files-found: error

  assemble:
    needs: [archive, image]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@d7c9bd84e824b79d2af72a2d4196c7f4300d3476 # v3.0.0
        with:
          init-shell: none
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: part-*
          merge-multiple: true
          path: target/parts
      - run: deploy/release/install-rust
      - run: .ci/with-tools helm syft -- deploy/release/assemble target/parts target/dist
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: dist
          path: target/dist
          if-no-files-found: error

  # Only this job can write anywhere. It compiles nothing, so no dependency's build script runs with its credentials.
  publish:
    needs: [ci, assemble]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    environment: release
    permissions:
      contents: write # Creates the release.
      id-token: write # Proves to Sigstore which workflow signs.
      packages: write # Pushes, if the registry is GitHub's.
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@d7c9bd84e824b79d2af72a2d4196c7f4300d3476 # v3.0.0
        with:
          init-shell: none
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: dist
          path: target/dist
      - name: Push and sign
        run: |
          .ci/with-tools helm -- deploy/release/push target/dist
          .ci/with-tools cosign -- deploy/release/sign target/dist
        env:
          REGISTRY_USERNAME: ${{ vars.REGISTRY_USERNAME || github.actor }}
          # The workflow's token goes to GitHub's registry only.
          REGISTRY_PASSWORD: >-
            ${{ secrets.REGISTRY_PASSWORD || startsWith(vars.IMAGE_REPOSITORY, 'ghcr.io/') && github.token || '' }}
      - run: deploy/release/announce target/dist
        env:
          GH_TOKEN: ${{ github.token }}
