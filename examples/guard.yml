# Copy this to .github/workflows/. It expects mlpbench as a submodule, or a plain copy, in tools/mlpbench.
on: pull_request
jobs:
  speed:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 2, submodules: true}  # HEAD is the merge, and HEAD~1 is the branch that it goes into
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      - run: pip install ./tools/mlpbench
      - run: mlpbench compare HEAD~1 HEAD --impl net.c --workload mnist-batch --markdown "$GITHUB_STEP_SUMMARY"
