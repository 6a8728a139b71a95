# GitHub Actions. The pull request's job has no access to the cluster: it reads a snapshot that a trusted job keeps fresh.
name: berth
on:
  pull_request:
  schedule: [{cron: "17 * * * *"}]
permissions: {contents: read, actions: read}
jobs:
  snapshot:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-latest
    environment: production  # which holds a kubeconfig that may only list
    steps:
      - run: pipx install "$BERTH_SOURCE"
        env: {BERTH_SOURCE: "${{ vars.BERTH_SOURCE }}"}  # a wheel, or git+URL
      - run: printenv CLUSTER > kubeconfig && berth snapshot --kubeconfig kubeconfig > snapshot.json
        env: {CLUSTER: "${{ secrets.KUBECONFIG }}"}
      - uses: actions/upload-artifact@v4
        with: {name: snapshot, path: snapshot.json, retention-days: 1}
  check:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    defaults: {run: {shell: bash}}  # which sets pipefail
    steps:
      - uses: actions/checkout@v4
      - run: pipx install "$BERTH_SOURCE"
        env: {BERTH_SOURCE: "${{ vars.BERTH_SOURCE }}"}
      - run: |
          run=$(gh run list --workflow berth --event schedule --status success --limit 1 --json databaseId -q '.[0].databaseId')
          gh run download "$run" --name snapshot --dir "$RUNNER_TEMP"
        env: {GH_TOKEN: "${{ github.token }}"}
      - run: ./check.sh "$RUNNER_TEMP/snapshot.json" shop helm template shop chart -n shop | tee -a "$GITHUB_STEP_SUMMARY"
