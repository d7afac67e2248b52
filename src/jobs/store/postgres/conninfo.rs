//! The settings in a connection string and in the environment, by libpq's rules.
//!
//! The driver's own parser cannot be used. It refuses every TLS setting that it lacks, does not say which settings were
//! given, so that the environment could supply the rest, and splits some URLs differently.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{env, fs};

use percent_encoding::percent_decode_str;

/// Each of libpq's settings, and the variable that supplies it if the string does not.
const SETTINGS: &[(&str, Option<&str>)] = &[
    ("application_name", Some("PGAPPNAME")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("client_encoding", None),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("dbname", Some("PGDATABASE")),
    ("fallback_application_name", None),
    ("gssencmode", Some("PGGSSENCMODE")),
    ("gsslib", None),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("keepalives", None),
    ("keepalives_count", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("krbsrvname", None),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS")),
    ("options", Some("PGOPTIONS")),
    ("passfile", Some("PGPASSFILE")),
    ("password", Some("PGPASSWORD")),
    ("port", Some("PGPORT")),
    ("require_auth", Some("PGREQUIREAUTH")),
    ("requirepeer", Some("PGREQUIREPEER")),
    ("service", Some("PGSERVICE")),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslcertmode", Some("PGSSLCERTMODE")),
    ("sslcompression", None),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslcrldir", Some("PGSSLCRLDIR")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslpassword", None),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslsni", Some("PGSSLSNI")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("tcp_user_timeout", None),
    ("user", Some("PGUSER")),
];

/// What is wrong with a connection string. It never quotes a value, which may be a mistyped password.
pub(super) type Reason = String;

#[derive(Default)]
pub(super) struct Conninfo(BTreeMap<&'static str, String>);

impl Conninfo {
    pub(super) fn parse(text: &str) -> Result<Conninfo, Reason> {
        let mut info = Conninfo::default();
        let is_scheme = |word: &str| word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'+');
        match text.trim().split_once("://").filter(|(scheme, _)| is_scheme(scheme)) {
            Some((scheme, rest)) if ["postgres", "postgresql"].contains(&&*scheme.to_lowercase()) => info.url(rest)?,
            Some(_) => return Err("a URL must start with postgres:// or postgresql://".to_owned()),
            None => info.pairs(text)?,
        }
        for &(key, variable) in SETTINGS {
            if let Some(value) = variable.and_then(env::var_os) {
                let value = value.into_string().map_err(|_| format!("the variable for {key} is not UTF-8"))?;
                info.0.entry(key).or_insert(value);
            }
        }
        if env::var("PGREQUIRESSL").is_ok_and(|value| value.starts_with('1')) {
            info.0.entry("sslmode").or_insert("require".to_owned());
        }
        Ok(info)
    }

    /// An empty value stands for the default.
    pub(super) fn get(&self, key: &str) -> Option<&str> {
        debug_assert!(SETTINGS.iter().any(|&(known, _)| known == key));
        self.0.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// A setting that must be one of some `words`, in any case.
    pub(super) fn choice(&self, key: &str, words: &[&'static str]) -> Result<Option<&'static str>, Reason> {
        let Some(value) = self.get(key) else { return Ok(None) };
        let word = words.iter().find(|word| word.eq_ignore_ascii_case(value.trim()));
        word.map(|&word| Some(word)).ok_or_else(|| format!("{key} must be one of {}", words.join(", ")))
    }

    /// A setting that has a value for each host.
    pub(super) fn list(&self, key: &str) -> Vec<&str> {
        self.get(key).map_or_else(Vec::new, |values| values.split(',').map(str::trim).collect())
    }

    /// The file that a setting names, or else the one at `default` in the home directory, if that exists.
    pub(super) fn file(&self, key: &str, default: &str) -> Option<PathBuf> {
        self.get(key).map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(default)).filter(|path| path.exists()))
    }

    /// The password that was given, or else the password file's for this host, port, database and user.
    pub(super) fn password(&self, wanted: [&str; 4]) -> Option<String> {
        if let Some(password) = self.get("password") {
            return Some(password.to_owned());
        }
        fs::read_to_string(self.file("passfile", ".pgpass")?).ok()?.lines().find_map(|mut line| {
            let mut field = || {
                let (value, rest) = unescape_until(line, |char| char == ':');
                line = rest.unwrap_or_default();
                value
            };
            wanted.iter().all(|&wanted| ["*", wanted].contains(&&*field())).then(field)
        })
    }

    fn set(&mut self, key: &str, value: String) -> Result<(), Reason> {
        let (key, value) = match (&*key.trim().to_lowercase(), &*value) {
            ("ssl", "true") | ("requiressl", "1") => ("sslmode", "require".to_owned()),
            ("requiressl", _) => ("sslmode", "prefer".to_owned()),
            // The driver's name for it.
            ("keepalives_retries", _) => ("keepalives_count", value),
            (key, _) => match SETTINGS.iter().find(|&&(known, _)| known == key) {
                Some(&(known, _)) => (known, value),
                None => return Err(format!("there is no setting {key:?}")),
            },
        };
        self.0.insert(key, value);
        Ok(())
    }

    /// `key=value key='a value'`.
    fn pairs(&mut self, mut text: &str) -> Result<(), Reason> {
        let mut after_password = false;
        while !text.trim().is_empty() {
            let (key, rest) = text.split_once('=').unwrap_or_default();
            if key.split_whitespace().count() != 1 || key.contains([':', '@']) {
                return Err("it must be a URL, or key=value pairs with quotes around a value that has spaces".into());
            }
            let (value, rest) = match rest.trim_start().strip_prefix('\'') {
                Some(quoted) => match unescape_until(quoted, |char| char == '\'') {
                    (_, None) => return Err("a quote is not closed".to_owned()),
                    closed => closed,
                },
                None => unescape_until(rest.trim_start(), char::is_whitespace),
            };
            let hint = "the setting after the password is unknown; put quotes around a password that has spaces";
            self.set(key, value).map_err(|reason| if after_password { hint.to_owned() } else { reason })?;
            (text, after_password) = (rest.unwrap_or_default(), key.to_lowercase().contains("password"));
        }
        Ok(())
    }

    /// `user:password@host:port,host:port/dbname?key=value&key=value`, of which every part is optional.
    fn url(&mut self, url: &str) -> Result<(), Reason> {
        let starts_with_hosts = |text: &str| text.split_once('/').is_some_and(|(hosts, _)| split_hosts(hosts).is_ok());
        let (login, rest) = url.split_once('@').filter(|(login, _)| !starts_with_hosts(login)).unwrap_or(("", url));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, dbname) = rest.split_once('/').unwrap_or((rest, ""));
        if hosts.contains('@') {
            return Err("it has more than one `@`; write those in the password as %40".to_owned());
        }
        let [host, port] = split_hosts(hosts)?;
        for (key, value) in
            [("user", user), ("password", password), ("host", &host), ("port", &port), ("dbname", dbname)]
        {
            if !value.is_empty() {
                self.set(key, decode(value)?)?;
            }
        }

        let mut after_password = false;
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=').ok_or("a setting has no `=`; write any `&` in a value as %26")?;
            let hint = "the setting after the password is unknown; write any `&` in a password as %26";
            self.set(&decode(key)?, decode(value)?).map_err(|reason| match () {
                () if after_password => hint.to_owned(),
                () if value.contains('@') => "a setting is unknown; write any `@` in a password as %40".to_owned(),
                () => reason,
            })?;
            after_password = key.to_lowercase().contains("password");
        }
        Ok(())
    }
}

/// Turns `a:1,[::1]:2` into `a,::1` and `1,2`.
fn split_hosts(text: &str) -> Result<[String; 2], Reason> {
    let (mut hosts, mut ports) = (Vec::new(), Vec::new());
    for address in text.split(',') {
        let (host, port) = match address.strip_prefix('[') {
            Some(bracketed) => bracketed.split_once(']').ok_or("an IPv6 address has no `]`")?,
            None => address.split_at(address.find(':').unwrap_or(address.len())),
        };
        let port = port.strip_prefix(':').unwrap_or(port);
        if !port.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err("a port is not a number".to_owned());
        }
        hosts.push(host);
        ports.push(port);
    }
    Ok([hosts.join(","), ports.join(",")])
}

fn decode(text: &str) -> Result<String, Reason> {
    let decoded = percent_decode_str(text).decode_utf8().ok().filter(|decoded| !decoded.contains('\0'));
    Ok(decoded.ok_or("a `%` escape is NUL or is not UTF-8; write `%` itself as %25")?.into_owned())
}

/// The text up to an end that no backslash escapes, and what follows that end if there is one.
fn unescape_until(text: &str, is_end: impl Fn(char) -> bool) -> (String, Option<&str>) {
    let (mut value, mut chars) = (String::new(), text.chars());
    while let Some(char) = chars.next() {
        match char {
            '\\' => value.extend(chars.next()),
            _ if is_end(char) => return (value, Some(chars.as_str())),
            _ => value.push(char),
        }
    }
    (value, None)
}
