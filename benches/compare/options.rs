//! The command line.

const USAGE: &str = "\
usage: compare [WORD]... [--only=CONTENDER,...] [--rounds=N] [--list]
       compare --publish [SECTION]... [--rounds=N]

The first runs the benchmarks whose names contain every WORD; `a,b` means either, and `/1k/` a whole part of a name.
The second runs whole sections, or all, and rewrites their tables and charts in docs/.";

#[derive(Default)]
pub struct Options {
    pub words: Vec<String>,
    pub only: Option<String>,
    pub rounds: Option<u64>,
    pub list: bool,
    pub publish: bool,
}

impl Options {
    pub fn parse(arguments: &[String]) -> Result<Options, String> {
        let mut options = Options::default();
        for argument in arguments.iter().map(|argument| argument.trim().to_lowercase()) {
            match argument.split_once('=').unwrap_or((&argument, "")) {
                // cargo adds it.
                ("--bench", "") => {}
                ("--list", "") => options.list = true,
                ("--publish", "") => options.publish = true,
                ("--help" | "-h", "") => return Err(USAGE.to_owned()),
                ("--only", names) => options.only = Some(names.to_owned()),
                ("--rounds", rounds) => {
                    let rounds = rounds.parse().ok().filter(|&rounds| rounds > 0);
                    options.rounds = Some(rounds.ok_or("--rounds takes a number, 1 or more")?);
                }
                (flag, _) if flag.starts_with('-') => return Err(format!("unknown option `{argument}`\n{USAGE}")),
                _ => options.words.push(argument),
            }
        }
        if options.publish && options.only.is_some() {
            return Err("--publish needs every contender, so it cannot go with --only".to_owned());
        }
        Ok(options)
    }

    pub fn wants_bench(&self, name: &str) -> bool {
        let name = format!("/{}/", name.to_lowercase());
        self.words.iter().all(|word| word.split(',').any(|part| name.contains(part.trim())))
    }

    pub fn wants_contender(&self, name: &str) -> bool {
        self.only.as_ref().is_none_or(|only| only.split(',').any(|wanted| wanted.trim().eq_ignore_ascii_case(name)))
    }
}
