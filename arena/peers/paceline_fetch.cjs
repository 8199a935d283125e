// Paceline's fetch.
const { runBatch } = require("batch.cjs");
const { fetch } = require("paceline");

runBatch(async (url) => (await fetch(url)).status);
