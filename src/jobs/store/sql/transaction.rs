//! Running statements inside or outside a transaction, in as few round trips as they allow.

use super::session::{Columns, Dialect, Purpose, Reader, Request, Session, Statement};
use crate::jobs::error::Error;

/// A session, and where it is in a transaction.
pub(super) struct Transactor {
    session: Box<dyn Session>,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Outside,
    /// `BEGIN` will go with the first statement.
    Asked(Purpose),
    Begun,
}

impl Transactor {
    pub fn new(session: Box<dyn Session>) -> Transactor {
        Transactor { session, stage: Stage::Outside }
    }

    pub fn dialect(&self) -> &'static Dialect {
        self.session.dialect()
    }

    pub fn is_unicode(&self) -> bool {
        self.session.is_unicode()
    }

    pub fn is_inside(&self) -> bool {
        self.stage != Stage::Outside
    }

    pub fn begin(&mut self, purpose: Purpose) {
        self.stage = Stage::Asked(purpose);
    }

    /// Runs the `last` statements and commits.
    pub fn commit<'a>(&mut self, last: impl IntoIterator<Item = Statement<'a>>) -> Result<(), Error> {
        self.send(Purpose::Write, last, true, &mut |_| {})
    }

    pub fn roll_back(&mut self) {
        self.session.roll_back();
        self.stage = Stage::Outside;
    }

    /// Runs statements that only read.
    pub fn query<'a, T>(
        &mut self,
        statements: impl IntoIterator<Item = Statement<'a>>,
        read: impl FnMut(&dyn Columns) -> T,
    ) -> Result<Vec<T>, Error> {
        self.collect(Purpose::Read, statements, read)
    }

    /// Runs statements that write, and gives their answers. Outside a transaction they are one of their own.
    pub fn change<'a, T>(
        &mut self,
        statements: impl IntoIterator<Item = Statement<'a>>,
        read: impl FnMut(&dyn Columns) -> T,
    ) -> Result<Vec<T>, Error> {
        self.collect(Purpose::Write, statements, read)
    }

    pub fn execute<'a>(&mut self, statements: impl IntoIterator<Item = Statement<'a>>) -> Result<(), Error> {
        self.change(statements, |_| ()).map(drop)
    }

    fn collect<'a, T>(
        &mut self,
        purpose: Purpose,
        statements: impl IntoIterator<Item = Statement<'a>>,
        mut read: impl FnMut(&dyn Columns) -> T,
    ) -> Result<Vec<T>, Error> {
        let mut rows = Vec::new();
        self.send(purpose, statements, !self.is_inside(), &mut |columns| rows.push(read(columns)))?;
        Ok(rows)
    }

    fn send<'a>(
        &mut self,
        purpose: Purpose,
        statements: impl IntoIterator<Item = Statement<'a>>,
        commit: bool,
        read: Reader,
    ) -> Result<(), Error> {
        let statements: Vec<_> = statements.into_iter().filter(|statement| statement.inputs > 0).collect();
        let begin = match self.stage {
            Stage::Outside => Some(purpose),
            Stage::Asked(purpose) => Some(purpose),
            Stage::Begun => None,
        };
        if !statements.is_empty() || (commit && begin.is_none()) {
            self.session.run(Request { begin, statements, commit }, read).inspect_err(|_| self.roll_back())?;
            self.stage = Stage::Begun;
        }
        if commit {
            self.stage = Stage::Outside;
        }
        Ok(())
    }
}

impl Drop for Transactor {
    fn drop(&mut self) {
        if self.is_inside() {
            self.roll_back();
        }
    }
}
