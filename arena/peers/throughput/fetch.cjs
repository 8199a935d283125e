// Prints the built-in fetch's requests a second, and Paceline's: throughput/fetch URL
const [COUNT, ROUNDS, TASKS] = [4000, 9, 32];

/** @type {(fetch: typeof globalThis.fetch) => Promise<number>} */
async function rate(fetch) {
  const began = performance.now();
  const work = async () => {
    for (let n = 0; n < COUNT / TASKS; n++) await (await fetch(process.argv[2])).json();
  };
  await Promise.all(Array.from({ length: TASKS }, work));
  return (1000 * COUNT) / (performance.now() - began);
}

import(require.resolve("paceline")).then(async (paceline) => {
  for (let round = 0; round < ROUNDS; round++) {
    console.log("fetch", await rate(fetch), await rate(paceline.fetch));
  }
});
