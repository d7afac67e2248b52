// One trial of graphile-worker, set up as its performance page advises. It prints the same figures as trials.rs.
//
//   node graphile.cjs URL backlog JOBS | latency SAMPLES

const { setTimeout: sleep } = require("node:timers/promises");
const { Logger, makeWorkerUtils, run } = require("graphile-worker");

const [url, trial, size] = process.argv.slice(2);
const count = Number(size);
const schema = `graphile_${process.pid}`;
const batching = { localQueue: { size: 500 }, completeJobBatchDelay: 0, failJobBatchDelay: 0 };
const options = {
  logger: new Logger(() => () => {}),
  preset: { worker: { connectionString: url, schema, concurrentJobs: 24, maxPoolSize: 25, ...batching } },
};

async function backlog(utils, sql) {
  let start = performance.now();
  for (let put = 0; put < count; put += 10_000) {
    await utils.addJobs(Array.from({ length: 10_000 }, () => ({ identifier: "nothing", payload: {} })));
  }
  const put = count / (performance.now() - start);
  await sql(`VACUUM ANALYZE ${schema}._private_jobs`);

  let ran = 0, allRan;
  const done = new Promise((resolve) => (allRan = resolve));
  const runner = await run({ ...options, taskList: { nothing() { if (++ran === count) allRan(); } } });
  start = performance.now();
  await done;
  while ((await sql(`SELECT FROM ${schema}._private_jobs LIMIT 1`)).rowCount > 0) await sleep(1);
  const drain = count / (performance.now() - start);
  await runner.stop();
  if (ran !== count) throw new Error(`${ran} runs of ${count} jobs`);
  return [put * 1000, drain * 1000];
}

async function latency(utils) {
  let started;
  const runner = await run({ ...options, taskList: { nothing: () => started(performance.now()) } });
  await sleep(500);
  const times = [];
  while (times.length < count) {
    const start = new Promise((resolve) => (started = resolve));
    const before = performance.now();
    await utils.addJob("nothing", {});
    times.push((await start) - before);
    await sleep(10);
  }
  await runner.stop();
  return [times.sort((a, b) => a - b)[count >> 1]];
}

(async () => {
  const utils = await makeWorkerUtils(options);
  const sql = (text) => utils.withPgClient((client) => client.query(text));
  const figures = await { backlog, latency }[trial](utils, sql);
  await sql(`DROP SCHEMA ${schema} CASCADE`);
  await utils.release();
  console.log(figures.join(" "));
})();
