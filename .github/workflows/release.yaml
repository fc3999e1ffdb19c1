# A tag such as v0.1.0 publishes the binaries, both images and the chart. A manual run only builds them.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  binaries:
    strategy:
      matrix:
        include:
          # In Debian 12, so that the binary runs on the images' C library.
          - { name: linux-amd64, runner: ubuntu-24.04, container: "rust:1.100-bookworm" }
          - { name: linux-arm64, runner: ubuntu-24.04-arm, container: "rust:1.100-bookworm" }
          - { name: macos-arm64, runner: macos-latest, container: "" }
          - { name: windows-amd64, runner: windows-latest, container: "" }
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    steps:
      - uses: actions/checkout@v5
        with: { persist-credentials: false }
      - run: |
          rustup toolchain install 1.100.1 --profile minimal
          cargo +1.100.1 install --locked --path gateway --root out
          out/bin/portico --version
          cp LICENSE out/bin/
          tar -czf portico-${{ matrix.name }}.tar.gz -C out/bin .
      - uses: actions/upload-artifact@v5
        with:
          name: portico-${{ matrix.name }}
          path: portico-${{ matrix.name }}.tar.gz
          if-no-files-found: error

  publish:
    needs: binaries
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      PUBLISH: ${{ github.ref_type == 'tag' }}
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
        with: { persist-credentials: false }
      - uses: actions/download-artifact@v6
        with: { path: dist, merge-multiple: true }
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3

      - name: Check that the versions agree
        run: |
          for arch in amd64 arm64; do
            mkdir -p "binary/$arch"
            tar -xzf "dist/portico-linux-$arch.tar.gz" -C "binary/$arch"
          done
          version=$(yq .appVersion charts/portico/Chart.yaml)
          test "$(binary/amd64/portico --version)" = "portico $version"
          if [ "$PUBLISH" = true ]; then test "$GITHUB_REF_NAME" = "v$version"; fi
          echo "VERSION=$version" >>"$GITHUB_ENV"
          echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"

      - name: Log in to the registry
        if: env.PUBLISH == 'true'
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"

      - name: Build the images
        run: |
          for target in full minimal; do
            tag=$IMAGE:$VERSION
            if [ $target = minimal ]; then tag=$tag-minimal; fi
            for arch in amd64 arm64; do
              docker buildx build --file deploy/Dockerfile --target $target --platform linux/$arch \
                --build-context binary=binary/$arch --tag "$tag-$arch" --output "type=image,push=$PUBLISH" \
                --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
            done
            if [ "$PUBLISH" = true ]; then docker buildx imagetools create --tag "$tag" "$tag-amd64" "$tag-arm64"; fi
          done

      - name: Package the chart
        run: |
          sed -i "s|^  repository: portico$|  repository: $IMAGE|" charts/portico/values.yaml
          helm package charts/portico --version "$VERSION" --destination dist

      - name: Publish the chart and the binaries
        if: env.PUBLISH == 'true'
        run: |
          helm push "dist/portico-$VERSION.tgz" "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
          (cd dist && sha256sum portico-* >SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes
