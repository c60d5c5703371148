# Copy this to .github/workflows/vitbench-diff.yml. Your requirements.txt names torch and vitbench.
# It runs the pull request's code, so do not give it a self-hosted runner in a public repository.
name: vitbench diff

on:
  pull_request:
    types: [opened, synchronize, reopened, labeled, unlabeled]

permissions:
  contents: read

jobs:
  diff:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 2 # The merge commit, and the base as its first parent.

      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"

      - run: pip install -r requirements.txt

      - name: What does it do to the exports?
        env:
          # Put this label on a pull request whose changes are intended.
          ACCEPT: ${{ contains(github.event.pull_request.labels.*.name, 'accept-exports') }}
        run: |
          if [ "$ACCEPT" = true ]; then set -- --accept; fi
          vitbench diff HEAD^1 --suite serving.toml --markdown diff.md "$@"

      - name: Write the job summary
        if: ${{ !cancelled() }}
        run: if [ -f diff.md ]; then cat diff.md >> "$GITHUB_STEP_SUMMARY"; fi
