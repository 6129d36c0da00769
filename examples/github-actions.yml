# Copy this to .github/workflows/gate.yml in a kernel repository. See docs/guides/ci.md.
name: Gate a series

on:
  workflow_dispatch:
    inputs:
      series:
        description: A Message-ID, or a lore or Patchwork URL
        required: true

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-24.04
    timeout-minutes: 240
    steps:
      - uses: actions/checkout@v4
        with:
          path: linux
          fetch-depth: 0 # for base-commit: and Fixes: tags
          persist-credentials: false

      - name: Install the lab
        env:
          KPATCH_LAB_SOURCE: ${{ vars.KPATCH_LAB_SOURCE }}
        run: |
          sudo apt-get update -q
          sudo apt-get install -qy --no-install-recommends bc bison bubblewrap busybox-static \
            ccache cpio flex gcc git libc6-dev libelf-dev libssl-dev lz4 make perl python3-venv \
            qemu-system-x86 sparse xz-utils
          python3 -m venv "$RUNNER_TEMP/lab"
          "$RUNNER_TEMP/lab/bin/pip" install -- "${KPATCH_LAB_SOURCE:?must be a path or a git+https URL}"
          echo "$RUNNER_TEMP/lab/bin" >>"$GITHUB_PATH"

      - name: Let bubblewrap create user namespaces
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0

      # An older commit's archive still has most of the objects.
      - uses: actions/cache/restore@v4
        id: base
        with:
          path: base.zip
          key: kpatch-lab-x86_64-${{ github.sha }}
          restore-keys: kpatch-lab-x86_64-

      - name: Import the base
        if: ${{ steps.base.outputs.cache-matched-key != '' }}
        run: kpatch-lab cache --import base.zip

      # Before the series has run any code.
      - name: Build and export the base
        if: ${{ steps.base.outputs.cache-hit != 'true' }}
        run: kpatch-lab cache --export base.zip --tree linux --base HEAD

      - uses: actions/cache/save@v4
        if: ${{ steps.base.outputs.cache-hit != 'true' }}
        with:
          path: base.zip
          key: ${{ steps.base.outputs.cache-primary-key }}

      - name: Gate
        timeout-minutes: 150
        env:
          SERIES: ${{ inputs.series }}
        run: |
          # The output quotes the series, so the runner must not take it for commands.
          resume=$(cat /proc/sys/kernel/random/uuid)
          echo "::stop-commands::$resume"
          trap 'echo "::$resume::"' EXIT
          exec 2>&1
          kpatch-lab gate --tree linux --out result --format markdown -- "$SERIES" \
            >>"$GITHUB_STEP_SUMMARY"

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: kpatch-lab
          path: result

      - name: Post to Patchwork
        if: ${{ !cancelled() && vars.PATCHWORK_URL != '' && hashFiles('result/result.json') != '' }}
        env:
          KPATCH_LAB_PATCHWORK_TOKEN: ${{ secrets.PATCHWORK_TOKEN }}
          PATCHWORK_URL: ${{ vars.PATCHWORK_URL }}
        run: |
          kpatch-lab report result --post-patchwork "$PATCHWORK_URL" \
            --link "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID"
