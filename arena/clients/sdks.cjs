// Does each step through one client, on its default settings: sdks.cjs CLIENT STEP...
// A step is `read-N` or `write-N`. The first error ends the program, as it would a script.
if (process.env.WITH_PACKAGE) require("paceline/install");

const url = process.env.API_URL;
/** @typedef {(step: string) => Promise<unknown>} Step */

/** @type {(name: string) => Promise<any>} */
const load = (name) => import(`${process.env.MODULES}/${name}`);

/** @type {Record<string, () => Promise<[Step, Step]>>} */
const CLIENTS = {
  async octokit() {
    const { Octokit } = await load("octokit/dist-bundle/index.js");
    const { issues } = new Octokit({ baseUrl: url, auth: "test" }).rest;
    const place = { owner: "acme", repo: "app" };
    return [
      (name) => issues.getLabel({ ...place, name }),
      (title) => issues.create({ ...place, title }),
    ];
  },
  async axios() {
    // Its usual adapter is node:http, which only `paceline run` paces.
    const adapter = process.env.AXIOS_ADAPTER ?? "http";
    const client = require("axios").create({ baseURL: url, adapter });
    return [(step) => client.get(`/items/${step}`), (name) => client.post("/items", { name })];
  },
  async ky() {
    const { default: ky } = await load("ky/distribution/index.js");
    return [
      (step) => ky.get(`${url}/items/${step}`).json(),
      (name) => ky.post(`${url}/items`, { json: { name } }).json(),
    ];
  },
  async undici() {
    const { request } = require("undici");
    /** @type {(path: string, options?: object) => Promise<unknown>} */
    const call = async (path, options) => {
      const { statusCode, body } = await request(url + path, options);
      if (statusCode !== 200) throw new Error(`HTTP ${statusCode}`);
      return body.json();
    };
    return [
      (step) => call(`/items/${step}`),
      (name) => call("/items", { method: "POST", body: JSON.stringify({ name }) }),
    ];
  },
};

CLIENTS[process.argv[2]]().then(async ([read, write]) => {
  for (const step of process.argv.slice(3)) await (step.startsWith("write") ? write : read)(step);
});
