name: Newest clients

# The clients change without notice, so this runs the real ones at their newest releases.
on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  clients:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - uses: actions/setup-node@v4
        with:
          node-version: lts/*
      - name: Allow the network namespace in which the clients run
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Test with each client's newest release
        run: make test-clients RELEASE=newest
