-- pg_dump of tables that commit c199d39 wrote, without the schema's name.
CREATE TABLE tickwheel_format (
    version bigint NOT NULL
);
CREATE TABLE tickwheel_history (
    job_id text NOT NULL COLLATE pg_catalog."C",
    number bigint NOT NULL,
    recorded_at bigint NOT NULL,
    record text NOT NULL
);
ALTER TABLE ONLY tickwheel_history REPLICA IDENTITY FULL;
CREATE TABLE tickwheel_jobs (
    id text NOT NULL COLLATE pg_catalog."C",
    revision bigint DEFAULT 0 NOT NULL,
    owner bigint,
    wake_at bigint,
    ended_at bigint,
    pace bigint DEFAULT 0 NOT NULL,
    handler text NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL,
    spec text NOT NULL,
    payload bytea NOT NULL
)
WITH (fillfactor='40');
CREATE TABLE tickwheel_nodes (
    id bigint NOT NULL,
    expires_at bigint NOT NULL
)
WITH (fillfactor='10');
ALTER TABLE tickwheel_nodes ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME tickwheel_nodes_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
INSERT INTO tickwheel_format VALUES (1);
INSERT INTO tickwheel_history VALUES ('missed', 1, 1893456000000, '{"scheduled_at":"2029-12-31T23:58:00Z","outcome":{"Missed":{"through":"2029-12-31T23:59:00Z","count":2}},"attempt":0,"started_at":null,"ended_at":"2030-01-01T00:00:00Z"}');
INSERT INTO tickwheel_history VALUES ('missed', 2, 1893456000000, '{"scheduled_at":"2030-01-01T00:00:00Z","outcome":"Succeeded","attempt":1,"started_at":"2030-01-01T00:00:00Z","ended_at":"2030-01-01T00:00:00Z"}');
INSERT INTO tickwheel_history VALUES ('done', 1, 1893456001000, '{"scheduled_at":"2030-01-01T00:00:01Z","outcome":"Succeeded","attempt":1,"started_at":"2030-01-01T00:00:01Z","ended_at":"2030-01-01T00:00:01Z"}');
INSERT INTO tickwheel_history VALUES ('removed', 1, 1893456001000, '{"scheduled_at":"2030-01-01T00:00:01Z","outcome":"Succeeded","attempt":1,"started_at":"2030-01-01T00:00:01Z","ended_at":"2030-01-01T00:00:01Z"}');
INSERT INTO tickwheel_history VALUES ('retry', 1, 1893456001000, '{"scheduled_at":"2030-01-01T00:00:01Z","outcome":{"Failed":"no luck"},"attempt":1,"started_at":"2030-01-01T00:00:01Z","ended_at":"2030-01-01T00:00:01Z"}');
INSERT INTO tickwheel_history VALUES ('manual', 1, 1893456001000, '{"scheduled_at":"2030-01-01T00:00:01Z","outcome":"Succeeded","attempt":1,"started_at":"2030-01-01T00:00:01Z","ended_at":"2030-01-01T00:00:01Z","manual":true}');
INSERT INTO tickwheel_jobs VALUES ('ahead', 1, 1, NULL, NULL, 0, 'quick', '{"next":"2030-01-01T00:00:05Z","starts":0,"records":0,"pace":"Untried"}', '{"handler":"quick","schedule":{"Once":"2030-01-01T00:00:05Z"},"start_at":null,"misfire":"FireOnce","misfire_threshold":"PT5S","overlap":{"Queue":32},"timeout":null,"retries":0,"backoff":"PT0S"}', '\x');
INSERT INTO tickwheel_jobs VALUES ('missed', 3, NULL, 1893456060000, NULL, 1, 'quick', '{"next":"2030-01-01T00:01:00Z","starts":1,"records":2,"pace":"Quick"}', '{"handler":"quick","schedule":{"Every":{"SkipMissed":"PT1M"}},"start_at":"2029-12-31T23:58:00Z","misfire":"Skip","misfire_threshold":"PT5S","overlap":{"Queue":32},"timeout":null,"retries":0,"backoff":"PT0S"}', '\x');
INSERT INTO tickwheel_jobs VALUES ('queue', 4, 1, NULL, NULL, 0, 'held', '{"next":"2030-01-01T00:00:04Z","waiting":[{"Queued":{"at":"2030-01-01T00:00:02Z"}},{"Queued":{"at":"2030-01-01T00:00:03Z"}}],"current":{"occurrence":{"at":"2030-01-01T00:00:01Z"},"phase":{"RunningSince":"2030-01-01T00:00:01Z"},"attempt":1,"failures":0},"starts":1,"records":0,"pace":"Untried"}', '{"handler":"held","schedule":{"Every":{"FixedRate":"PT1S"}},"start_at":null,"misfire":"FireOnce","misfire_threshold":"PT5S","overlap":{"Queue":2},"timeout":null,"retries":0,"backoff":"PT0S"}', '\x');
INSERT INTO tickwheel_jobs VALUES ('done', 3, NULL, NULL, 1893456001000, 1, 'quick', '{"next":null,"starts":1,"records":1,"pace":"Quick"}', '{"handler":"quick","schedule":{"Once":"2030-01-01T00:00:01Z"},"start_at":null,"misfire":"FireOnce","misfire_threshold":"PT5S","overlap":{"Queue":32},"timeout":null,"retries":0,"backoff":"PT0S"}', '\x00ff');
INSERT INTO tickwheel_jobs VALUES ('retry', 3, 1, NULL, NULL, 1, 'fail', '{"next":null,"current":{"occurrence":{"at":"2030-01-01T00:00:01Z"},"phase":{"RetryAt":"2030-01-01T00:00:04Z"},"attempt":1,"failures":1},"starts":1,"records":1,"pace":"Quick"}', '{"handler":"fail","schedule":{"Once":"2030-01-01T00:00:01Z"},"start_at":null,"misfire":"FireOnce","misfire_threshold":"PT5S","overlap":{"Queue":32},"timeout":"PT1.5S","retries":1,"backoff":"PT3S"}', '\x');
INSERT INTO tickwheel_jobs VALUES ('paused', 3, NULL, NULL, NULL, 0, 'quick', '{"next":"2030-01-01T00:00:02Z","starts":0,"records":0,"paused":true,"pace":"Untried"}', '{"handler":"quick","schedule":{"Every":{"FixedRate":"PT2S"}},"start_at":null,"misfire":"FireOnce","misfire_threshold":"PT5S","overlap":{"Queue":32},"timeout":null,"retries":0,"backoff":"PT0S"}', '\x');
INSERT INTO tickwheel_jobs VALUES ('removed', 5, NULL, NULL, 1893456001000, 1, 'quick', '{"next":null,"starts":1,"records":1,"removed":true,"pace":"Quick"}', '{"handler":"quick","schedule":{"Every":{"FixedRate":"PT1S"}},"start_at":null,"misfire":"FireOnce","misfire_threshold":"PT5S","overlap":{"Queue":32},"timeout":null,"retries":0,"backoff":"PT0S"}', '\x');
INSERT INTO tickwheel_jobs VALUES ('manual', 4, NULL, NULL, NULL, 1, 'quick', '{"next":null,"starts":1,"records":1,"pace":"Quick"}', '{"handler":"quick","schedule":"Manual","start_at":null,"misfire":"FireOnce","misfire_threshold":"PT5S","overlap":{"Queue":32},"timeout":null,"retries":0,"backoff":"PT0S"}', '\x');
INSERT INTO tickwheel_jobs VALUES ('running', 2, 1, NULL, NULL, 0, 'held', '{"next":null,"current":{"occurrence":{"at":"2030-01-01T00:00:02Z"},"phase":{"RunningSince":"2030-01-01T00:00:02Z"},"attempt":1,"failures":0},"starts":1,"records":0,"pace":"Untried"}', '{"handler":"held","schedule":{"Once":"2030-01-01T00:00:02Z"},"start_at":null,"misfire":"FireOnce","misfire_threshold":"PT5S","overlap":{"Queue":32},"timeout":null,"retries":0,"backoff":"PT0S"}', '\x6f726465722037');
INSERT INTO tickwheel_jobs VALUES ('日报', 0, NULL, 1896062400000, NULL, 0, 'quick', '{"next":"2030-01-31T04:00:00Z","starts":0,"records":0,"pace":"Untried"}', '{"handler":"quick","schedule":{"Cron":[{"Quartz":"0 0 12 L * ?"},"Asia/Shanghai"]},"start_at":null,"misfire":"FireOnce","misfire_threshold":"PT5S","overlap":{"Queue":32},"timeout":null,"retries":0,"backoff":"PT0S"}', '\x');
INSERT INTO tickwheel_nodes OVERRIDING SYSTEM VALUE VALUES (1, 1799074045631);
SELECT pg_catalog.setval('tickwheel_nodes_id_seq', 1, true);
ALTER TABLE ONLY tickwheel_format
    ADD CONSTRAINT tickwheel_format_pkey PRIMARY KEY (version);
ALTER TABLE ONLY tickwheel_jobs
    ADD CONSTRAINT tickwheel_jobs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY tickwheel_nodes
    ADD CONSTRAINT tickwheel_nodes_pkey PRIMARY KEY (id);
CREATE INDEX tickwheel_history_age ON tickwheel_history USING btree (recorded_at);
CREATE INDEX tickwheel_history_job ON tickwheel_history USING btree (job_id, number);
CREATE INDEX tickwheel_jobs_due ON tickwheel_jobs USING btree (handler, pace, wake_at) WHERE ((owner IS NULL) AND (wake_at IS NOT NULL));
CREATE INDEX tickwheel_jobs_ended ON tickwheel_jobs USING btree (ended_at) WHERE (ended_at IS NOT NULL);
CREATE INDEX tickwheel_jobs_held ON tickwheel_jobs USING btree (owner, wake_at) WHERE (owner IS NOT NULL);
