// Prints the built-in fetch's requests a second, and Paceline's: throughput/fetch URL
const [COUNT, ROUNDS] = [2016, 25];

/** @type {(fetch: typeof globalThis.fetch, tasks: number) => Promise<number>} */
async function rate(fetch, tasks) {
  const began = performance.now();
  const work = async () => {
    for (let n = 0; n < COUNT / tasks; n++) await (await fetch(process.argv[2])).json();
  };
  await Promise.all(Array.from({ length: tasks }, work));
  return (1000 * COUNT) / (performance.now() - began);
}

async function main() {
  const paceline = require("paceline");
  for (const tasks of [1, 32]) {
    for (let round = 0; round < ROUNDS; round++) {
      console.log(`fetch-${tasks}`, await rate(fetch, tasks), await rate(paceline.fetch, tasks));
    }
  }
}
main();
