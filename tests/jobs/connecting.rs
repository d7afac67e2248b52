//! Connection strings, the `PG*` variables and TLS. `psql` says what each should do.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::{self, Command};
use std::{env, fs, thread};

use tickwheel::jobs::Store;

use crate::private::{PrivateServer, folder, password};

fn refusal(text: &str) -> String {
    let error = Store::postgres(text).unwrap_err();
    assert!(!format!("{error} {error:?}").contains("hunter2"), "{error:?}");
    error.to_string()
}

/// What connecting says about a server on loopback that does only this.
fn refusal_by(options: &str, serve: impl FnOnce(TcpStream) + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("postgres://user:hunter2@{}/jobs?{options}", listener.local_addr().unwrap());
    let server = thread::spawn(move || serve(listener.accept().unwrap().0));
    let error = refusal(&url);
    assert!(error.contains("127.0.0.1"), "it never connected: {error}");
    server.join().unwrap();
    error
}

#[test]
fn a_bad_connection_string_is_refused_with_the_reason_and_never_the_password() {
    // The environment belongs to the whole process, so this test doubles as the program that `Oracle` starts.
    if let Ok(text) = env::var("CONNECT_TO") {
        process::exit(Store::postgres(&text).inspect_err(|error| println!("{error}")).is_err().into());
    }
    let unused = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = unused.local_addr().unwrap().port();
    for (text, reason) in [
        ("mysql://user:hunter2@127.0.0.1:PORT/jobs", "must start with postgres://"),
        ("user:hunter2@127.0.0.1:PORT/jobs?sslmode=require", "must be a URL"),
        ("postgres://user:a@hunter2@127.0.0.1:PORT/jobs", "%40"),
        ("postgres://user:a@b?hunter2=c@127.0.0.1:PORT/jobs", "%40"),
        ("postgres://user:hunter2/jobs", "port"),
        ("postgres://user:hunter2%00@127.0.0.1:PORT/jobs", "NUL"),
        ("postgres://127.0.0.1:PORT/jobs?password=a&hunter2=b", "%26"),
        ("postgres://user:hunter2@127.0.0.1:PORT/jobs?colour=red", "colour"),
        ("postgres://user:hunter2@127.0.0.1:PORT/jobs?sslmode=sometimes", "verify-full"),
        ("postgres://user:hunter2@127.0.0.1:PORT/jobs?sslmode=verify-ca&sslrootcert=/missing.pem", "/missing.pem"),
        ("host=127.0.0.1 port=PORT password=a hunter2", "quotes"),
        ("host=127.0.0.1 port=PORT password=a hunter2=b", "quotes"),
        ("host=127.0.0.1 port=PORT password='hunter2", "not closed"),
        ("host=127.0.0.1 port=PORT,PORT", "different numbers"),
        ("host=127.0.0.1 port=PORT connect_timeout=soon", "connect_timeout"),
        ("host=127.0.0.1 port=PORT gssencmode=require", "gssencmode"),
        ("host=127.0.0.1 port=PORT requirepeer=postgres", "not supported"),
    ] {
        let error = refusal(&text.replace("PORT", &port.to_string()));
        assert!(error.contains(reason), "{text}: {error}");
    }
}

#[test]
fn a_mode_that_needs_tls_sends_nothing_to_a_server_without_it() {
    let error = refusal_by("sslmode=require", |mut client| {
        client.read_exact(&mut [0; 8]).unwrap();
        client.write_all(b"N").unwrap();
        assert_eq!(client.read(&mut [0]).unwrap(), 0);
    });
    assert!(error.contains("does not support TLS"), "{error}");
}

#[test]
fn a_server_that_never_answers_is_given_up_on() {
    let error = refusal_by("connect_timeout=2", |mut client| _ = client.read_to_end(&mut Vec::new()));
    assert!(error.contains("did not answer within 2s"), "{error}");
}

/// A server that logs how each client came in.
struct Oracle {
    server: PrivateServer,
    home: tempfile::TempDir,
    /// A port that accepts connections and says nothing.
    silent: TcpListener,
}

impl Oracle {
    fn new(certificate: Option<&str>) -> Oracle {
        let tls = certificate.map(|name| {
            format!(
                "ssl = on\nssl_cert_file = '../{name}.crt'\nssl_key_file = '../{name}.key'\nssl_ca_file = '../ca.crt'"
            )
        });
        let server = PrivateServer::start(&format!("log_connections = on\nfsync = off\n{}", tls.unwrap_or_default()));
        server.sql(
            r"CREATE ROLE certified SUPERUSER LOGIN; CREATE ROLE encrypted SUPERUSER LOGIN; CREATE ROLE plain SUPERUSER LOGIN;
              CREATE ROLE odd SUPERUSER LOGIN PASSWORD 'a b''c:d@e/\f'; CREATE ROLE slash SUPERUSER LOGIN PASSWORD 'a/b'",
        );
        let mut rules = "hostssl all encrypted all trust\nhostnossl all plain all trust\n".to_owned();
        rules += if certificate.is_some() { "hostssl all certified all cert\n" } else { "" };
        rules += "host all tickwheel,odd,slash all scram-sha-256\nlocal all all scram-sha-256\n";
        fs::write(server.data.join("pg_hba.conf"), rules).unwrap();
        server.control(&["restart"]);
        Oracle { server, home: tempfile::tempdir().unwrap(), silent: TcpListener::bind("127.0.0.1:0").unwrap() }
    }

    fn fill_in(&self, text: &str) -> String {
        text.replace("{url}", "postgres://tickwheel:{password}@127.0.0.1:{port}/postgres")
            .replace("{named}", "postgres://tickwheel:{password}@localhost:{port}/postgres")
            .replace("{at}", "host=127.0.0.1 port={port} dbname=postgres")
            .replace("{password}", &password())
            .replace("{port}", &self.server.port.to_string())
            .replace("{silent}", &self.silent.local_addr().unwrap().port().to_string())
            .replace("{socket}", self.server.data.to_str().unwrap())
            .replace("{files}", self.home.path().to_str().unwrap())
    }

    /// Puts a file where `{files}/name` finds it, with the mode that `psql` wants of secrets.
    fn file(&self, name: &str, content: &str) {
        let path = self.home.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, self.fill_in(content)).unwrap();
        fs::set_permissions(path, PermissionsExt::from_mode(0o600)).unwrap();
    }

    fn copy(&self, names: &[&str]) {
        names.iter().for_each(|name| self.file(name, &fs::read_to_string(folder().join(name)).unwrap()));
    }

    /// How the server saw a program come in, or what the program said if it failed.
    fn visit(&self, command: &mut Command, variables: &str) -> Result<String, String> {
        let variables = self.fill_in(variables);
        command.env("HOME", self.home.path()).env("PGAPPNAME", "app");
        command.envs(variables.split_whitespace().map(|pair| pair.split_once('=').unwrap()));
        let before = self.server.log().len();
        let output = command.output().unwrap();
        if !output.status.success() {
            return Err(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned());
        }
        let log = self.server.log().split_off(before);
        let entry = |start| log.lines().filter_map(|line| line.split_once(start)).next_back().unwrap().1;
        let way = if entry("connection received: ").contains("[local]") { "socket" } else { "tcp" };
        let login = entry("connection authorized: ").split(", cipher").next().unwrap();
        Ok(format!("{way} {login}{}", if login.contains("SSL") { "" } else { " unencrypted" }))
    }

    fn ours(&self, variables: &str, text: &str) -> Result<String, String> {
        let test = "connecting::a_bad_connection_string_is_refused_with_the_reason_and_never_the_password";
        let mut command = Command::new(env::current_exe().unwrap());
        self.visit(command.args(["--nocapture", "--exact", test]).env("CONNECT_TO", self.fill_in(text)), variables)
    }

    /// Checks that we do as `psql` does, and that the log or our error has the `expected` words.
    #[track_caller]
    fn check(&self, variables: &str, text: &str, expected: Result<&str, &str>) {
        let arguments = ["--no-psqlrc", "--no-password", "--command=SELECT", &self.fill_in(text)];
        let (psql, ours) = (self.visit(Command::new("psql").args(arguments), variables), self.ours(variables, text));
        assert_eq!(ours.as_ref().ok(), psql.as_ref().ok(), "{variables} {text}: {ours:?}, but psql has {psql:?}");
        match (&ours, expected) {
            (Ok(said), Ok(words)) | (Err(said), Err(words)) if said.contains(words) => {}
            _ => panic!("{variables} {text}: {ours:?} lacks {expected:?}"),
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn strings_and_variables_are_read_as_psql_reads_them() {
    let oracle = Oracle::new(None);
    oracle.file("passwords", "# comment\nother:*:*:*:wrong\n127.0.0.1:{port}:*:odd:a b'c\\:d@e/\\\\f\n");
    for (variables, text, expected) in [
        ("", "{url}", Ok("tcp user=tickwheel database=postgres")),
        ("", "{at} user=tickwheel password={password}", Ok("user=tickwheel")),
        ("", r"  {at}  user = odd password= 'a b\'c:d@e/\\f' application_name=a\ b ", Ok("application_name=a b")),
        ("", "postgresql://odd:a%20b'c:d%40e%2F%5Cf@127.0.0.1:{port}/template1", Ok("user=odd database=template1")),
        ("PGPASSWORD={password}", "postgres://tickwheel@127.0.0.1:{port}/postgres", Ok("user=tickwheel")),
        ("PGPASSWORD=wrong PGDATABASE=wrong PGUSER=wrong", "{url}", Ok("user=tickwheel")),
        ("PGHOST=127.0.0.1 PGPORT={port} PGUSER=plain PGDATABASE=postgres", "postgres://", Ok("user=plain")),
        ("PGHOST=127.0.0.1 PGPORT={port} PGUSER=plain PGDATABASE=postgres", "", Ok("user=plain")),
        ("PGPASSFILE={files}/passwords", "{at} user=odd", Ok("user=odd")),
        ("", "postgres://plain@127.0.0.1/postgres?port={port}", Ok("user=plain")),
        ("", "postgres://plain@127.0.0.1:{silent}/wrong?port={port}&dbname=postgres", Ok("database=postgres")),
        ("", "{url}?host={socket}&sslmode=require", Ok("socket")),
        ("", "postgres:///postgres?host={socket}&port={port}&user=tickwheel&password={password}", Ok("socket")),
        ("", "{url}?application_name=me@corp", Ok("application_name=me@corp")),
        ("", "postgres://127.0.0.1:{port}/postgres?user=plain&application_name=me@corp", Ok("=me@corp")),
        ("", "host=elsewhere.invalid hostaddr=127.0.0.1 port={port} user=plain dbname=postgres", Ok("tcp")),
        ("", "postgres://plain@127.0.0.1:{silent},127.0.0.1:{port}/postgres?connect_timeout=2", Ok("tcp")),
        ("", "{at} user=tickwheel password=wrong", Err("password authentication failed")),
        ("PGSSLMODE=require", "{url}", Err("does not support TLS")),
        ("PGREQUIRESSL=1", "{url}", Err("does not support TLS")),
        ("", "{url}?ssl=true", Err("does not support TLS")),
        ("PGSSLMODE=require", "{url}?sslmode=disable", Ok("unencrypted")),
        ("PGCHANNELBINDING=require", "{url}", Err("channel binding")),
        ("PGGSSENCMODE=require", "{url}", Err("gssencmode")),
    ] {
        oracle.check(variables, text, expected);
    }
    // Beyond psql, which refuses the first two and waits for ever for the third.
    for text in [
        "postgres://slash:a/b@127.0.0.1:{port}/postgres",
        " {url}?SSLMode=Disable\n",
        "postgres://plain@127.0.0.1:{silent},127.0.0.1:{port}/postgres",
    ] {
        oracle.ours("", text).unwrap();
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn each_tls_setting_does_what_it_does_for_psql() {
    let oracle = Oracle::new(Some("server"));
    oracle.copy(&["ca.crt", "self-signed.crt", "client.crt", "client.key", "client-locked.key", "server-revoked.crl"]);
    let locked = "{at} user=certified sslmode=require sslcert={files}/client.crt sslkey={files}/client-locked.key";
    for (variables, text, expected) in [
        ("", "{url}?sslmode=disable", Ok("unencrypted")),
        ("", "{url}?sslmode=allow", Ok("unencrypted")),
        ("", "{at} user=encrypted sslmode=allow", Ok("SSL")),
        ("", "{url}", Ok("SSL")),
        ("", "{at} user=plain", Ok("unencrypted")),
        ("", "{url}?sslmode=require&channel_binding=require", Ok("SSL")),
        ("", "{url}?sslmode=require&sslrootcert={files}/self-signed.crt", Err("certificate verify failed")),
        ("", "{url}?sslmode=verify-ca&sslrootcert={files}/ca.crt", Ok("SSL")),
        ("", "{url}?sslmode=verify-full&sslrootcert={files}/ca.crt", Err("mismatch")),
        ("", "{named}?sslmode=verify-full&sslrootcert={files}/ca.crt", Ok("SSL")),
        ("", "{named}?sslmode=verify-full", Err("certificate verify failed")),
        ("PGSSLMODE=verify-full PGSSLROOTCERT={files}/ca.crt", "{named}", Ok("SSL")),
        ("PGSSLMODE=require PGSSLROOTCERT={files}/self-signed.crt", "{named}", Err("certificate verify failed")),
        ("PGSSLROOTCERT={files}/ca.crt PGSSLCRL={files}/server-revoked.crl", "{url}?sslmode=require", Err("revoked")),
        ("PGSSLMAXPROTOCOLVERSION=TLSv1.2", "{url}", Ok("TLSv1.2")),
        ("PGSSLMINPROTOCOLVERSION=TLSv1.3", "{url}", Ok("TLSv1.3")),
        ("", "{at} user=certified", Err("client certificate")),
        ("", "{at} user=certified sslcert={files}/client.crt sslkey={files}/client.key", Ok("user=certified")),
        ("PGSSLCERT={files}/client.crt PGSSLKEY={files}/client.key", "{at} user=certified", Ok("user=certified")),
        ("", &format!("{locked} sslpassword=phrase"), Ok("user=certified")),
        ("", &format!("{locked} sslpassword=wrong"), Err("client-locked.key")),
    ] {
        oracle.check(variables, text, expected);
    }
    oracle.file(".postgresql/root.crt", &fs::read_to_string(folder().join("self-signed.crt")).unwrap());
    oracle.check("", "{url}?sslmode=require", Err("certificate verify failed"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_certificates_that_postgresqls_manual_makes_are_accepted() {
    for (certificate, root) in [("version-1", "ca.crt"), ("self-signed", "self-signed.crt")] {
        let oracle = Oracle::new(Some(certificate));
        oracle.copy(&[root]);
        for mode in ["prefer", "require"] {
            oracle.check("", &format!("{{url}}?sslmode={mode}"), Ok("SSL"));
        }
        oracle.check("", &format!("{{named}}?sslmode=verify-full&sslrootcert={{files}}/{root}"), Ok("SSL"));
    }
}
