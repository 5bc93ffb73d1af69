name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, backend: "vulkan,gl" }
          - { os: macos-latest, backend: metal }
          # With no GPU, DX12 runs on WARP.
          - { os: windows-latest, backend: dx12 }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 120
    env:
      WGPU_BACKEND: ${{ matrix.backend }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable --no-self-update
      - if: runner.os == 'Linux'
        run: scripts/apt-install mesa-vulkan-drivers libvulkan1 libegl1 libgl1-mesa-dri
      - run: cargo run --locked -- devices
      - run: cargo test --locked

  web:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable --no-self-update && rustup target add wasm32-unknown-unknown
      # The image comes with Chromium, whose sandbox needs user namespaces.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: cargo test --locked --test browser -- --ignored

  wheels:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.11" }
      - uses: PyO3/maturin-action@v1
        with:
          rust-toolchain: stable
          manylinux: "2_28"
          args: --release --manifest-path python/Cargo.toml --out dist
      - run: pip install dist/*.whl && narrowcast selftest --device cpu
        shell: bash
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.os }}
          path: dist
