# Copy this to .github/workflows/vitbench.yml. It needs a self-hosted runner with a GPU, Python 3.10 or later
# and g++, and version 2.327.1 or later of GitHub's runner. Your requirements.txt names torch and vitbench.
name: vitbench

on:
  schedule:
    - cron: "0 3 * * *"
  workflow_dispatch:
    inputs:
      accept:
        description: Accept what has changed, and make this run the baseline
        type: boolean
        default: false

# Two runs on one GPU would slow each other.
concurrency: vitbench

permissions:
  contents: write # For the branch that keeps the results.

env:
  SUITE: nightly

jobs:
  tonight:
    runs-on: [self-hosted, linux, x64]
    timeout-minutes: 300
    steps:
      - uses: actions/checkout@v6

      - name: Install
        run: |
          python3 -m venv .venv
          .venv/bin/pip install -r requirements.txt
          echo "$PWD/.venv/bin" >> "$GITHUB_PATH"

      - name: Fetch the earlier nights
        run: |
          git worktree prune
          # On a line of its own, so that a failure to ask is not taken for the first night.
          branch=$(git ls-remote origin refs/heads/vitbench-results)
          if [ -n "$branch" ]; then
            git fetch origin vitbench-results
            git worktree add --detach nights FETCH_HEAD
          else
            git worktree add --detach --no-checkout nights
            echo "FIRST_NIGHT=true" >> "$GITHUB_ENV"
          fi

      - name: Export
        run: vitbench export --suite "$SUITE" --device cuda

      - name: Did anything get worse?
        env:
          ACCEPT: ${{ inputs.accept }}
        run: |
          if [ "$FIRST_NIGHT" = true ] || [ "$ACCEPT" = true ]; then set -- --accept; fi
          vitbench run --device cuda --baseline nights --results nights "$@" \
            --markdown tonight.md --html tonight.html --junit tonight.xml

      - name: Keep tonight's result
        id: keep
        if: ${{ !cancelled() }}
        run: |
          if [ ! -e nights/.git ] || [ -z "$(git -C nights ls-files --others -- '*.json')" ]; then
            echo "There is no result tonight."
            exit 0
          fi
          echo "result=true" >> "$GITHUB_OUTPUT"
          cd nights
          git add --force -- '*.json'
          git -c user.name=github-actions -c user.email=github-actions@users.noreply.github.com commit -m "Add a night"
          git push origin HEAD:refs/heads/vitbench-results

      - name: When did it start?
        if: ${{ !cancelled() && steps.keep.outputs.result == 'true' }}
        run: vitbench history nights --markdown history.md --html history.html

      - name: Will the next torch do?
        if: ${{ !cancelled() }}
        continue-on-error: true # A nightly is a warning, and no reason to fail.
        run: >-
          vitbench releases .venv/bin/python nightly --suite cuda
          --json torch.json --markdown torch.md --html torch.html

      - name: Write the job summary
        if: ${{ !cancelled() }}
        run: |
          for report in tonight.md history.md torch.md; do
            if [ -f "$report" ]; then cat "$report" >> "$GITHUB_STEP_SUMMARY"; fi
          done

      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: vitbench
          if-no-files-found: ignore
          path: |
            tonight.*
            history.html
            torch.*
