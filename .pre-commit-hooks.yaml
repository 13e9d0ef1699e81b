# It runs the `carnet` that you have installed, so that both read the same home in the same format.
- id: carnet-check
  name: carnet check
  description: Refuse a commit that writes what a memory marked --stop forbids.
  entry: carnet check --staged
  language: system
  pass_filenames: false
  always_run: true
  stages: [pre-commit]
