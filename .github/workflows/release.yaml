name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  binary:
    strategy:
      matrix:
        include:
          # An old glibc, 2.31, so that the binaries run on RHEL 9 and Ubuntu 22.04.
          - {runner: ubuntu-24.04, container: "rust:1.95-bullseye"}
          - {runner: ubuntu-24.04-arm, container: "rust:1.95-bullseye"}
          - {runner: macos-15, container: ""}
          - {runner: macos-15-intel, container: ""}
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-name: release
          create-args: --channel conda-forge syft
      - if: runner.os == 'macOS'
        run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: cargo install --locked cargo-auditable
      - run: micromamba run --name release .ci/release binary
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist

  publish:
    needs: binary
    runs-on: ubuntu-24.04
    permissions:
      attestations: write
      contents: write
      id-token: write
      packages: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - uses: azure/setup-helm@v4
      - run: .ci/release assemble "$GITHUB_REPOSITORY" "$GITHUB_REF_NAME"
      - uses: actions/attest-build-provenance@v3
        with:
          subject-checksums: dist/checksums.txt

      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Push the images and the chart
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,} version=${GITHUB_REF_NAME#v}
          push() {
            docker buildx build --push --target "$1" --tag "$2:$version" --platform linux/amd64,linux/arm64 \
              --sbom=true --provenance=mode=max --build-arg BINARY=prebuilt --build-arg VERSION="$version" \
              --build-arg REVISION="$GITHUB_SHA" \
              --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
          }
          push manager "$image"
          push node "$image-node"
          helm push dist/*.tgz "oci://$image/charts"

      # Last, so that a release never names an image that does not exist.
      - name: Publish the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: find dist -maxdepth 1 -type f -exec gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes {} +
