name: Set up verbatim
description: Gives the later steps of a job an RDMA device, with no hardware or kernel module.
inputs:
  options:
    description: Options for `verbatim env`, such as `--device iwarp`.
    default: ""
runs:
  using: composite
  steps:
    - shell: bash
      env:
        OPTIONS: ${{ inputs.options }}
      run: '"$GITHUB_ACTION_PATH/scripts/github-action"'
