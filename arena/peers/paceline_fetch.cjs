// Paceline's fetch.
const { runBatch } = require("batch.cjs");

import(require.resolve("paceline")).then(({ fetch }) =>
  runBatch(async (url) => (await fetch(url)).status),
);
