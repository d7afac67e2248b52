//! PostgreSQL's SQL. A statement runs once for all its inputs, which `{inputs}` stands for as a table.
//!
//! Each input finds its rows in a subquery that a `LIMIT` or `OFFSET` keeps the planner from merging with the rest, and
//! rows are changed by their address, `ctid`. That leaves one plan, which goes through the inputs in order, whatever
//! the statistics say.

use crate::jobs::store::sql::{Dialect, Folding};

pub(super) const DIALECT: Dialect = Dialect {
    for_each: select,
    insert,
    insert_new: |into, values, key| {
        let unchanged = unchanged("($1, $2)", "id, shard::int8");
        format!("WITH changed AS ({} ON CONFLICT DO NOTHING RETURNING {key}) {unchanged}", insert(into, values))
    },
    update: |table, set, address, check| {
        let (rows, unchanged) = (find(table, address), unchanged("place", "place"));
        format!("WITH changed AS (UPDATE {table} SET {set} FROM {rows} AND {check} RETURNING place) {unchanged}")
    },
    among: |table, search| format!("ctid = ANY (ARRAY ({}))", select(&format!("SELECT ctid FROM {table} WHERE {search}"))),
    address: "ctid",
    now: "((extract(epoch FROM clock_timestamp()) * 1000000)::int8 * 1000)",
    has_server: true,
    locking: "FOR UPDATE",
    skipping: "FOR UPDATE SKIP LOCKED",
    take_turn: Some("SELECT pg_advisory_xact_lock(hashtext('tickwheel ' || current_schema()), hashtext($1))"),
    notify: Some("SELECT pg_notify('tickwheel', $1 || ' ' || current_schema())"),
    is_installed: "SELECT 1 FROM pg_class WHERE relname = 'tickwheel_format'
                   AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())",
    lock_nodes: Some("LOCK TABLE tickwheel_nodes"),
    format_table: "CREATE TABLE tickwheel_format (version bigint NOT NULL PRIMARY KEY)",
    // A lease or a value is rewritten all the time, which is cheap while the new row fits on the same page. A
    // claim rewrites every row of a page at once, each a little longer, so jobs leave over half of it free.
    tables: r#"
        CREATE TABLE tickwheel_nodes (id bigint PRIMARY KEY, expires_at bigint NOT NULL, about text NOT NULL)
            WITH (fillfactor = 10);
        CREATE TABLE tickwheel_values (name text COLLATE "C" PRIMARY KEY, value text NOT NULL) WITH (fillfactor = 10);
        CREATE TABLE tickwheel_commands (
            number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, command text NOT NULL,
            job_id text COLLATE "C" GENERATED ALWAYS AS (substr(command, strpos(command, chr(10)) + 1, 255)) STORED
        );
        CREATE TABLE tickwheel_refused_commands (
            number bigint PRIMARY KEY, command text, refused_at bigint NOT NULL, reason text NOT NULL
        );
        CREATE TABLE tickwheel_jobs (
            id text COLLATE "C" NOT NULL, shard integer NOT NULL, revision bigint NOT NULL, owner bigint, claimed_at bigint,
            lane bigint NOT NULL, wakes_at bigint, counted_at bigint, ended_at bigint,
            handler text COLLATE "C" NOT NULL, job_group text COLLATE "C", state text NOT NULL, spec text NOT NULL,
            payload bytea NOT NULL, indexed_owner bigint,
            CONSTRAINT tickwheel_format_3 CHECK ((indexed_owner IS NOT NULL) = (owner IS NOT NULL AND wakes_at IS NULL)),
            CONSTRAINT tickwheel_jobs_key PRIMARY KEY (id, shard)
        ) WITH (fillfactor = 45);
        CREATE TABLE tickwheel_history (
            job_id text COLLATE "C" NOT NULL, shard integer NOT NULL, number bigint NOT NULL, outcome text COLLATE "C" NOT NULL,
            ended_at bigint NOT NULL, scheduled_at bigint NOT NULL, started_at bigint, through bigint, far_times text,
            count bigint, attempt bigint NOT NULL, manual smallint NOT NULL, node text, message text,
            revision bigint, state text, handler text COLLATE "C", spec text, payload bytea
        );
        ALTER TABLE tickwheel_history REPLICA IDENTITY FULL;
        CREATE INDEX tickwheel_history_key ON tickwheel_history (job_id, shard, number) WHERE spec IS NULL;
        CREATE INDEX tickwheel_history_folded ON tickwheel_history (job_id, shard) WHERE spec IS NOT NULL;
        CREATE VIEW tickwheel_all_jobs AS SELECT * FROM (
            SELECT id, shard, revision, owner, claimed_at, lane, wakes_at, counted_at, ended_at,
                handler, job_group, state, spec, payload
            FROM tickwheel_jobs UNION ALL
            SELECT job_id, shard, revision, NULL::int8, NULL::int8, 0::int8, NULL::int8, NULL::int8, ended_at,
                handler, NULL::text COLLATE "C", state, spec, payload
            FROM tickwheel_history
        ) jobs WHERE spec IS NOT NULL"#,
    changes: "
        ALTER TABLE tickwheel_jobs SET (fillfactor = 45), ADD COLUMN indexed_owner bigint,
            ADD CONSTRAINT tickwheel_format_3 CHECK ((indexed_owner IS NOT NULL) = (owner IS NOT NULL AND wakes_at IS NULL))",
    // A right on the history alone would now show payloads too.
    copy_grants: Some(
        "DO $$ DECLARE had record; BEGIN FOR had IN
             SELECT privilege_type, grantee FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
             WHERE oid IN ('tickwheel_old_jobs'::regclass, 'tickwheel_old_history'::regclass)
             GROUP BY privilege_type, grantee HAVING count(DISTINCT oid) = 2
         LOOP
             EXECUTE format(
                 'GRANT %s ON tickwheel_nodes, tickwheel_values, tickwheel_commands, tickwheel_refused_commands,
                     tickwheel_jobs, tickwheel_history, tickwheel_all_jobs TO %s',
                 had.privilege_type, CASE had.grantee WHEN 0 THEN 'PUBLIC' ELSE had.grantee::regrole::text END
             );
         END LOOP; END $$",
    ),
    folding: Some(Folding {
        fold: |address, check, columns, values, revision_and_state| {
            let columns = format!("{columns}, revision, state, handler, spec, payload");
            format!(
                "WITH changed (place, {columns}) AS (
                     DELETE FROM tickwheel_jobs USING {} AND {check}
                     RETURNING place, {values}, {revision_and_state}, handler, spec, payload
                 ), folded AS (INSERT INTO tickwheel_history ({columns}) SELECT {columns} FROM changed)
                 {}",
                find("tickwheel_jobs", address),
                unchanged("place", "place")
            )
        },
        // A job is never committed in both tables, so a row that is found in both is the new one.
        take_back: "
            DELETE FROM tickwheel_jobs USING {inputs}, LATERAL (
                SELECT (SELECT ctid FROM tickwheel_jobs WHERE id = $1 AND shard = $2) AS address
                FROM tickwheel_history WHERE job_id = $1 AND shard = $2 AND spec IS NOT NULL OFFSET 0
            ) found WHERE tickwheel_jobs.ctid = address RETURNING place",
        // The key in tickwheel_jobs comes first, so that two who unfold a job wait for each other only there.
        unfold: "
            WITH back AS (
                INSERT INTO tickwheel_jobs (id, shard, revision, lane, ended_at, handler, state, spec, payload)
                SELECT folded.* FROM {inputs}, LATERAL (
                    SELECT job_id, shard, revision, 0, ended_at, handler, state, spec, payload
                    FROM tickwheel_history WHERE job_id = $1 AND spec IS NOT NULL ORDER BY shard OFFSET 0
                ) folded ON CONFLICT DO NOTHING RETURNING id, shard
            )
            UPDATE tickwheel_history SET revision = NULL, state = NULL, handler = NULL, spec = NULL, payload = NULL
            WHERE ctid = ANY (ARRAY (SELECT (
                SELECT ctid FROM tickwheel_history WHERE job_id = back.id AND shard = back.shard AND spec IS NOT NULL LIMIT 1
            ) FROM back))",
    }),
};

fn select(query: &str) -> String {
    format!("SELECT found.* FROM {{inputs}}, LATERAL (SELECT * FROM ({query}) found OFFSET 0) found")
}

fn insert(into: &str, values: &str) -> String {
    format!("INSERT INTO {into} SELECT {values} FROM {{inputs}}")
}

/// The places of the inputs whose `value` is not among those `columns` of the table `changed`.
fn unchanged(value: &str, columns: &str) -> String {
    // The first condition is checked once, and usually spares the second.
    format!(
        "SELECT place FROM {{inputs}}
         WHERE (SELECT count(*) FROM changed) < {{count}} AND ({value} IN (SELECT {columns} FROM changed)) IS NOT TRUE"
    )
}

/// Joins each input to its row in the `table` that a statement changes.
fn find(table: &str, address: &str) -> String {
    format!("{{inputs}} WHERE {table}.ctid = {address}")
}
