//! Durable jobs. The tests that need PostgreSQL are ignored; `.ci/postgres` starts a server and runs them.
#![cfg(feature = "jobs")]

/// Declares tests that run once on each store.
macro_rules! on_both_stores {
    ($($(#[$doc:meta])* fn $name:ident($world:ident: &World) $body:block)*) => {$(
        $(#[$doc])*
        mod $name {
            use super::*;

            fn test($world: &World) $body

            #[test]
            fn sqlite() {
                test(&World::new(crate::database::Database::sqlite()));
            }

            #[test]
            #[cfg(feature = "postgres")]
            #[ignore = "needs PostgreSQL"]
            fn postgres() {
                test(&World::new(crate::database::Database::postgres()));
            }
        }
    )*};
}

#[cfg(feature = "tokio")]
mod asynchronous;
mod calls;
mod claims;
mod clocks;
mod commands;
#[cfg(all(unix, feature = "postgres"))]
mod connecting;
mod damage;
mod database;
#[cfg(unix)]
mod deploy;
mod failures;
mod files;
mod formats;
mod groups;
mod ledger;
mod log;
mod misfires;
mod nodes;
mod once;
mod operating;
mod options;
mod overlap;
#[cfg(all(unix, feature = "postgres"))]
mod private;
#[cfg(unix)]
mod processes;
#[cfg(feature = "postgres")]
mod relay;
mod retention;
mod schedules;
#[cfg(feature = "postgres")]
mod server;
mod sharing;
mod stopping;
mod world;
