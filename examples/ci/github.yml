# As .github/workflows/operators.yml, in a project whose requirements.txt has torch and opgrid.
name: Operators
on: [push, pull_request]

jobs:
  # Every shard must see the same durations, so one job fetches them for all.
  plan:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/cache/restore@v4
        with:
          path: durations.json
          key: durations-${{ github.run_id }}
          restore-keys: durations-
      - run: |
          test -f durations.json || echo '{"format": 1, "suites": {}}' > durations.json
      - uses: actions/upload-artifact@v4
        with:
          name: durations
          path: durations.json

  shard:
    needs: plan
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt
      - uses: actions/download-artifact@v4
        with:
          name: durations
      - run: run_tests --shard ${{ matrix.shard }} ${{ strategy.job-total }} --durations durations.json
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: shard-${{ matrix.shard }}
          path: test-reports

  merge:
    needs: shard
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          path: shards
      - run: opgrid merge shards -o test-reports
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: test-reports
          path: test-reports
      - run: cp test-reports/durations.json .
      - uses: actions/cache/save@v4
        with:
          path: durations.json
          key: durations-${{ github.run_id }}
