// An API whose tenants share one PostgreSQL. Each request is one transaction, even if it is
// refused. No query here names a tenant: the database's row-level security does that.
const http = require("node:http");
const { text } = require("node:stream/consumers");
const { Pool } = require("pg");

const [{ limit, window_s }] = JSON.parse(process.env.ARENA_POLICIES);
const pool = new Pool({ host: process.argv[2], user: "api", database: "postgres", max: 10 });

/** @typedef {{ status: number, body: unknown, headers?: Record<string, number> }} Answer */

/** @type {(db: import("pg").PoolClient, request: http.IncomingMessage, body: string) => Promise<Answer>} */
async function serve(db, request, body) {
  if (request.method === "POST") {
    const insert = "INSERT INTO people (email) VALUES ($1) RETURNING id, email";
    return { status: 201, body: (await db.query(insert, [JSON.parse(body).email])).rows[0] };
  }
  const id = /\/people\/(\d+)$/.exec(request.url)?.[1];
  if (!id) {
    const newest = await db.query("SELECT id, email FROM people ORDER BY id DESC LIMIT 20");
    return { status: 200, body: newest.rows };
  }
  const [person] = (await db.query("SELECT id, email FROM people WHERE id = $1", [id])).rows;
  return person ? { status: 200, body: person } : { status: 404, body: { error: "not_found" } };
}

/** @type {typeof serve} */
async function admit(db, request, body) {
  const token = request.headers.authorization?.replace("Bearer ", "") ?? "";
  const [quota] = (await db.query("SELECT * FROM admit($1, $2)", [token, `${window_s} s`])).rows;
  if (!quota) return { status: 401, body: { error: "unauthorized" } };
  const headers = {
    "RateLimit-Limit": limit,
    "RateLimit-Remaining": Math.max(0, limit - quota.used),
    "RateLimit-Reset": quota.reset_s,
  };
  if (quota.used <= limit) return { ...(await serve(db, request, body)), headers };
  headers["Retry-After"] = quota.reset_s;
  return { status: 429, body: { error: "rate_limited" }, headers };
}

const server = http.createServer(async (request, response) => {
  const body = await text(request);
  const db = await pool.connect();
  await db.query("BEGIN");
  const answer = await admit(db, request, body).catch((error) => ({
    status: 500,
    body: { error: error.message },
  }));
  await db.query("COMMIT");
  db.release();
  response.writeHead(answer.status, { "Content-Type": "application/json", ...answer.headers });
  response.end(JSON.stringify(answer.body));
});
server.keepAliveTimeout = 120_000;
server.listen(Number(process.env.ARENA_PORT), "127.0.0.1");
