-- pg_dump of tables in format version 3, without the schema's name.
CREATE TABLE tickwheel_history (
    job_id text NOT NULL COLLATE pg_catalog."C",
    shard integer NOT NULL,
    number bigint NOT NULL,
    outcome text NOT NULL COLLATE pg_catalog."C",
    ended_at bigint NOT NULL,
    scheduled_at bigint NOT NULL,
    started_at bigint,
    through bigint,
    far_times text,
    count bigint,
    attempt bigint NOT NULL,
    manual smallint NOT NULL,
    node text,
    message text,
    revision bigint,
    state text,
    handler text COLLATE pg_catalog."C",
    spec text,
    payload bytea
);
ALTER TABLE ONLY tickwheel_history REPLICA IDENTITY FULL;
CREATE TABLE tickwheel_jobs (
    id text NOT NULL COLLATE pg_catalog."C",
    shard integer NOT NULL,
    revision bigint NOT NULL,
    owner bigint,
    claimed_at bigint,
    lane bigint NOT NULL,
    wakes_at bigint,
    counted_at bigint,
    ended_at bigint,
    handler text NOT NULL COLLATE pg_catalog."C",
    job_group text COLLATE pg_catalog."C",
    state text NOT NULL,
    spec text NOT NULL,
    payload bytea NOT NULL,
    indexed_owner bigint,
    CONSTRAINT tickwheel_format_3 CHECK (((indexed_owner IS NOT NULL) = ((owner IS NOT NULL) AND (wakes_at IS NULL))))
)
WITH (fillfactor='45');
CREATE VIEW tickwheel_all_jobs AS
 SELECT jobs.id,
    jobs.shard,
    jobs.revision,
    jobs.owner,
    jobs.claimed_at,
    jobs.lane,
    jobs.wakes_at,
    jobs.counted_at,
    jobs.ended_at,
    jobs.handler,
    jobs.job_group,
    jobs.state,
    jobs.spec,
    jobs.payload
   FROM ( SELECT tickwheel_jobs.id,
            tickwheel_jobs.shard,
            tickwheel_jobs.revision,
            tickwheel_jobs.owner,
            tickwheel_jobs.claimed_at,
            tickwheel_jobs.lane,
            tickwheel_jobs.wakes_at,
            tickwheel_jobs.counted_at,
            tickwheel_jobs.ended_at,
            tickwheel_jobs.handler,
            tickwheel_jobs.job_group,
            tickwheel_jobs.state,
            tickwheel_jobs.spec,
            tickwheel_jobs.payload
           FROM tickwheel_jobs
        UNION ALL
         SELECT tickwheel_history.job_id,
            tickwheel_history.shard,
            tickwheel_history.revision,
            NULL::bigint AS int8,
            NULL::bigint AS int8,
            (0)::bigint AS int8,
            NULL::bigint AS int8,
            NULL::bigint AS int8,
            tickwheel_history.ended_at,
            tickwheel_history.handler,
            (NULL::text COLLATE "C") AS text,
            tickwheel_history.state,
            tickwheel_history.spec,
            tickwheel_history.payload
           FROM tickwheel_history) jobs
  WHERE (jobs.spec IS NOT NULL);
CREATE TABLE tickwheel_commands (
    number bigint NOT NULL,
    command text NOT NULL,
    job_id text GENERATED ALWAYS AS (substr(command, (strpos(command, chr(10)) + 1), 255)) STORED COLLATE pg_catalog."C"
);
ALTER TABLE tickwheel_commands ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME tickwheel_commands_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE tickwheel_format (
    version bigint NOT NULL
);
CREATE TABLE tickwheel_nodes (
    id bigint NOT NULL,
    expires_at bigint NOT NULL,
    about text NOT NULL
)
WITH (fillfactor='10');
CREATE TABLE tickwheel_refused_commands (
    number bigint NOT NULL,
    command text,
    refused_at bigint NOT NULL,
    reason text NOT NULL
);
CREATE TABLE tickwheel_values (
    name text NOT NULL COLLATE pg_catalog."C",
    value text NOT NULL
)
WITH (fillfactor='10');
INSERT INTO tickwheel_commands OVERRIDING SYSTEM VALUE VALUES (1, '[{"Put":{"spec":{"schedule":{"Once":"2030-01-01T00:00:04Z"}},"payload":{"Text":""},"made_at":"2027-01-04T17:51:17.006946031Z"}},"new"]
new, by command', DEFAULT);
INSERT INTO tickwheel_format VALUES (3);
INSERT INTO tickwheel_history VALUES ('missed', 0, 1, 'missed', 1893456000000000000, 1893455880000000000, NULL, 1893455940000000000, NULL, 2, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO tickwheel_history VALUES ('missed', 0, 2, 'succeeded', 1893456000000000000, 1893456000000000000, 1893456000000000000, NULL, NULL, NULL, 1, 0, 'node 0', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO tickwheel_history VALUES ('done', 0, 1, 'succeeded', 1893456001000000000, 1893456001000000000, 1893456001000000000, NULL, NULL, NULL, 1, 0, 'node 0', NULL, 2, '{"starts":1,"records":1,"pace":"Quick","result":"Ok"}', 'quick', '{"schedule":{"Once":"2030-01-01T00:00:01Z"}}', '\x00ff');
INSERT INTO tickwheel_history VALUES ('retry', 0, 1, 'failed', 1893456001000000000, 1893456001000000000, 1893456001000000000, NULL, NULL, NULL, 1, 0, 'node 0', 'no luck', NULL, NULL, NULL, NULL, NULL);
INSERT INTO tickwheel_history VALUES ('removed', 0, 1, 'succeeded', 1893456001000000000, 1893456001000000000, 1893456001000000000, NULL, NULL, NULL, 1, 0, 'node 0', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO tickwheel_history VALUES ('manual', 0, 1, 'succeeded', 1893456001000000000, 1893456001000000000, 1893456001000000000, NULL, NULL, NULL, 1, 1, 'node 0', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO tickwheel_jobs VALUES ('ahead', 0, 0, NULL, NULL, 0, 1893456005000000000, NULL, NULL, 'quick', NULL, '{"next":"2030-01-01T00:00:05Z"}', '{"schedule":{"Once":"2030-01-01T00:00:05Z"}}', '\x', NULL);
INSERT INTO tickwheel_jobs VALUES ('日报', 0, 0, NULL, NULL, 0, 1896062400000000000, 1893456000000000000, NULL, 'quick', NULL, '{"next":"2030-01-31T04:00:00Z","counted_at":"2030-01-01T00:00:00Z"}', '{"schedule":{"Cron":[{"Quartz":"0 0 12 L * ?"},"Asia/Shanghai"]}}', '\x', NULL);
INSERT INTO tickwheel_jobs VALUES ('new calendar', 0, 0, NULL, NULL, 0, 1893574805622000000, 1893456000000000000, NULL, 'new', 'new', '{"next":"2030-01-02T09:00:05.622Z","counted_at":"2030-01-01T00:00:00Z"}', '{"schedule":{"Cron":[{"Spring":"0 0 9 * * 1-5"},"UTC"]},"end_at":"2030-01-31T00:00:00Z","except":["2030-01-01"],"spread":"PT1M"}', '\x', NULL);
INSERT INTO tickwheel_jobs VALUES ('new shards', 1, 0, NULL, NULL, 0, 1893456004000000000, NULL, NULL, 'new', 'new', '{"next":"2030-01-01T00:00:04Z"}', '{"schedule":{"Once":"2030-01-01T00:00:04Z"},"then":["manual"],"shards":2}', '\x', NULL);
INSERT INTO tickwheel_jobs VALUES ('new shards', 0, 1, NULL, NULL, 0, 1893456004000000000, NULL, NULL, 'new', 'new', '{"next":"2030-01-01T00:00:04Z"}', '{"schedule":{"Once":"2030-01-01T00:00:04Z"},"then":["manual"],"shards":2}', '\x', NULL);
INSERT INTO tickwheel_jobs VALUES ('paused', 0, 1, NULL, NULL, 0, NULL, 1893456000000000000, NULL, 'quick', NULL, '{"next":"2030-01-01T00:00:02Z","counted_at":"2030-01-01T00:00:00Z","paused":true}', '{"schedule":{"Every":{"FixedRate":"PT2S"}}}', '\x', NULL);
INSERT INTO tickwheel_jobs VALUES ('missed', 0, 3, NULL, NULL, 1, 1893456060000000000, 1893456000000000000, NULL, 'quick', NULL, '{"next":"2030-01-01T00:01:00Z","last":"2030-01-01T00:00:00Z","counted_at":"2030-01-01T00:00:00Z","starts":1,"records":2,"pace":"Quick","result":"Ok"}', '{"schedule":{"Every":{"SkipMissed":"PT1M"}},"start_at":"2029-12-31T23:58:00Z","misfire":"Skip"}', '\x', NULL);
INSERT INTO tickwheel_jobs VALUES ('running', 0, 1, 1886477433478696835, 1893456003000000000, 0, 1893456002000000000, NULL, NULL, 'held', NULL, '{"next":"2030-01-01T00:00:02Z"}', '{"schedule":{"Once":"2030-01-01T00:00:02Z"}}', '\x6f726465722037', NULL);
INSERT INTO tickwheel_jobs VALUES ('retry', 0, 2, NULL, NULL, 1, 1893456004000000000, 1893456001000000000, NULL, 'fail', NULL, '{"counted_at":"2030-01-01T00:00:01Z","current":{"occurrence":{"at":"2030-01-01T00:00:01Z"},"phase":{"RetryAt":"2030-01-01T00:00:04Z"},"attempt":1,"failures":1},"starts":1,"records":1,"pace":"Quick","result":"Failed"}', '{"schedule":{"Once":"2030-01-01T00:00:01Z"},"timeout":"PT1.5S","retries":1,"backoff":"PT3S"}', '\x', NULL);
INSERT INTO tickwheel_jobs VALUES ('removed', 0, 3, NULL, NULL, 1, NULL, NULL, 1893456001000000000, 'quick', NULL, '{"starts":1,"records":1,"removed":true,"spent":true,"pace":"Quick","result":"Ok"}', '{"schedule":{"Once":"2030-01-01T00:00:01Z"}}', '\x', NULL);
INSERT INTO tickwheel_jobs VALUES ('queue', 0, 3, 1886477433478696835, NULL, 0, NULL, 1893456003000000000, NULL, 'held', NULL, '{"next":"2030-01-01T00:00:04Z","last":"2030-01-01T00:00:03Z","counted_at":"2030-01-01T00:00:03Z","waiting":[{"Queued":{"at":"2030-01-01T00:00:02Z"}},{"Queued":{"at":"2030-01-01T00:00:03Z"}}],"current":{"occurrence":{"at":"2030-01-01T00:00:01Z"},"phase":{"RunningSince":"2030-01-01T00:00:01Z"},"attempt":1,"failures":0},"starts":1}', '{"schedule":{"Every":{"FixedRate":"PT1S"}},"overlap":{"Queue":2}}', '\x', 1886477433478696835);
INSERT INTO tickwheel_jobs VALUES ('manual', 0, 3, NULL, NULL, 1, NULL, NULL, NULL, 'quick', NULL, '{"counted_at":"2030-01-01T00:00:01Z","triggered_at":"2030-01-01T00:00:01Z","starts":1,"records":1,"pace":"Quick","result":"Ok"}', '{"schedule":"Manual"}', '\x', NULL);
INSERT INTO tickwheel_nodes VALUES (1886477433478696835, 1799085677002744000, '{"name":"node 0","handlers":["fail","held","panic","quick"],"started_at":"2030-01-01T00:00:00Z","stopping":false,"lease":"PT10M"}');
INSERT INTO tickwheel_values VALUES ('prune_clock', '{"trusted":"2030-01-01T00:00:00Z","doubted":null}');
INSERT INTO tickwheel_values VALUES ('attendance:fail', '{"until":"2030-01-01T00:00:03Z","gaps":[["-009999-01-02T01:59:59Z","2030-01-01T00:00:00Z"]]}');
INSERT INTO tickwheel_values VALUES ('attendance:held', '{"until":"2030-01-01T00:00:03Z","gaps":[["-009999-01-02T01:59:59Z","2030-01-01T00:00:00Z"]]}');
INSERT INTO tickwheel_values VALUES ('attendance:panic', '{"until":"2030-01-01T00:00:03Z","gaps":[["-009999-01-02T01:59:59Z","2030-01-01T00:00:00Z"]]}');
INSERT INTO tickwheel_values VALUES ('attendance:quick', '{"until":"2030-01-01T00:00:03Z","gaps":[["-009999-01-02T01:59:59Z","2030-01-01T00:00:00Z"]]}');
SELECT pg_catalog.setval('tickwheel_commands_number_seq', 1, true);
ALTER TABLE ONLY tickwheel_commands
    ADD CONSTRAINT tickwheel_commands_pkey PRIMARY KEY (number);
ALTER TABLE ONLY tickwheel_format
    ADD CONSTRAINT tickwheel_format_pkey PRIMARY KEY (version);
ALTER TABLE ONLY tickwheel_jobs
    ADD CONSTRAINT tickwheel_jobs_key PRIMARY KEY (id, shard);
ALTER TABLE ONLY tickwheel_nodes
    ADD CONSTRAINT tickwheel_nodes_pkey PRIMARY KEY (id);
ALTER TABLE ONLY tickwheel_refused_commands
    ADD CONSTRAINT tickwheel_refused_commands_pkey PRIMARY KEY (number);
ALTER TABLE ONLY tickwheel_values
    ADD CONSTRAINT tickwheel_values_pkey PRIMARY KEY (name);
CREATE INDEX tickwheel_commands_job ON tickwheel_commands USING btree (job_id);
CREATE INDEX tickwheel_history_folded ON tickwheel_history USING btree (job_id, shard) WHERE (spec IS NOT NULL);
CREATE INDEX tickwheel_history_key ON tickwheel_history USING btree (job_id, shard, number) WHERE (spec IS NULL);
CREATE INDEX tickwheel_history_outcome ON tickwheel_history USING btree (outcome, ended_at);
CREATE INDEX tickwheel_jobs_counted ON tickwheel_jobs USING btree (counted_at) WHERE (counted_at IS NOT NULL);
CREATE INDEX tickwheel_jobs_ended ON tickwheel_jobs USING btree (ended_at) WHERE (ended_at IS NOT NULL);
CREATE INDEX tickwheel_jobs_grouped ON tickwheel_jobs USING btree (job_group) WHERE (job_group IS NOT NULL);
CREATE INDEX tickwheel_jobs_owned ON tickwheel_jobs USING btree (indexed_owner) WHERE (indexed_owner IS NOT NULL);
CREATE INDEX tickwheel_jobs_waiting ON tickwheel_jobs USING btree (handler, lane, wakes_at) WHERE (wakes_at IS NOT NULL);
CREATE INDEX tickwheel_refused_commands_age ON tickwheel_refused_commands USING btree (refused_at);
