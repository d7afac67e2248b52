//! A PostgreSQL server for one test alone, which may set it up, crash it or replace it.

use std::io::Write;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// The folder that `.ci/postgres` has prepared.
pub fn folder() -> PathBuf {
    env::var("TICKWHEEL_POSTGRES_DIR").expect("this runs under .ci/postgres").into()
}

pub fn password() -> String {
    fs::read_to_string(folder().join("password")).unwrap().trim().to_owned()
}

/// A program that runs in that folder, as its owner.
pub fn program(name: &str) -> Command {
    let mut command = Command::new(folder().join("run"));
    command.arg(name);
    command
}

#[track_caller]
pub fn run(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// Below the range that the system hands out to clients, so that it stays free while a server is down.
pub fn free_port() -> u16 {
    (0..100)
        .map(|_| fastrand::u16(10_000..20_000))
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .unwrap()
}

pub struct PrivateServer {
    /// Its data folder, which has its socket too.
    pub data: PathBuf,
    pub port: u16,
}

impl PrivateServer {
    pub fn start(settings: &str) -> PrivateServer {
        PrivateServer::start_on(settings, |data| run(program("cp").args(["-a", "template"]).arg(data)))
    }

    /// A standby that follows this server.
    pub fn standby(&self) -> PrivateServer {
        let backup = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--dbname", &self.url(), "--pgdata"];
        PrivateServer::start_on("", |data| run(program("pg_basebackup").args(backup).arg(data)))
    }

    fn start_on(settings: &str, fill: impl FnOnce(&Path)) -> PrivateServer {
        let server = PrivateServer { data: folder().join(format!("server-{}", fastrand::u32(..))), port: free_port() };
        fill(&server.data);
        let PrivateServer { data, port } = &server;
        let mut file = fs::File::options().append(true).open(data.join("postgresql.conf")).unwrap();
        writeln!(file, "port = {port}\nunix_socket_directories = '{}'\n{settings}", data.display()).unwrap();
        server.control(&["start"]);
        server
    }

    /// Runs `pg_ctl`, and waits for it.
    pub fn control(&self, arguments: &[&str]) {
        run(self.pg_ctl().args(arguments));
    }

    fn pg_ctl(&self) -> Command {
        let mut command = program("pg_ctl");
        command.args(["--wait", "--pgdata"]).arg(&self.data).arg("--log").arg(self.data.with_extension("log"));
        command
    }

    pub fn url(&self) -> String {
        format!("postgres://tickwheel:{}@127.0.0.1:{}/postgres", password(), self.port)
    }

    pub fn sql(&self, sql: &str) {
        postgres::Client::connect(&self.url(), postgres::NoTls).unwrap().batch_execute(sql).unwrap();
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.data.with_extension("log")).unwrap()
    }
}

impl Drop for PrivateServer {
    fn drop(&mut self) {
        _ = self.pg_ctl().args(["stop", "--mode=immediate"]).output();
        _ = fs::remove_dir_all(&self.data);
    }
}
