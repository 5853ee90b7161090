// A search endpoint behind express-rate-limit: node server.js PORT LIMIT_PER_SECOND headers|none
const express = require("express");
const { rateLimit } = require("express-rate-limit");

const [port, limit, headers] = process.argv.slice(2);
const hit = { id: "1", url: "https://example.org/", title: "A hit" };

express()
  .use(rateLimit({ windowMs: 1000, limit: Number(limit), legacyHeaders: headers === "headers" }))
  .post("/search", (request, response) => {
    setTimeout(() => response.json({ results: [hit] }), 20 + 20 * Math.random());
  })
  .listen(Number(port), "127.0.0.1");
