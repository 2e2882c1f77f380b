# Steps for GitHub Actions, on a runner that has `sluice` on its PATH and allows user namespaces.
- name: Build and test through Sluice
  run: examples/ci/step.sh "$RUNNER_TEMP/audit" 'make' 'make test'
  env:
    SLUICE_STATE: ${{ runner.temp }}/sluice
- name: Keep the audit
  if: always()
  uses: actions/upload-artifact@v7
  with:
    name: sluice-audit
    path: ${{ runner.temp }}/audit
