// What a runner starts, at both ends of the job.
const { spawnSync } = require("node:child_process");

process.exitCode = spawnSync(`${__dirname}/github-action`, { stdio: "inherit" }).status ?? 1;
