name: Set up verbatim
description: Gives the later steps of a job an RDMA device, with no hardware or kernel module.
inputs:
  options:
    description: Options for `verbatim run`, such as `--device iwarp --check`.
    default: ""
runs:
  # Only this kind of action can have a step at the end of the job.
  using: node24
  main: scripts/github-action.js
  post: scripts/github-action.js
