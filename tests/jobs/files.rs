//! SQLite files that are refused.

use std::fs;

use crate::database::Database;
use crate::world::*;

#[test]
fn a_file_that_is_no_database_is_refused_untouched() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("notes.txt");
    for text in ["\n".to_owned(), "a few words".to_owned(), "many words ".repeat(1000)] {
        fs::write(&path, &text).unwrap();
        let error = Store::sqlite(&path).unwrap_err().to_string();
        assert!(error.contains("notes.txt") && error.contains("not a database"), "{error}");
        assert_eq!(fs::read_to_string(&path).unwrap(), text);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }
}

#[test]
fn a_file_of_a_newer_format_is_refused_untouched() {
    let database = Database::sqlite();
    database.sql("CREATE TABLE tickwheel_format (version INTEGER); INSERT INTO tickwheel_format VALUES (4)");
    let before = fs::read(&database.address).unwrap();
    assert!(Store::sqlite(&database.address).unwrap_err().to_string().contains("format version 4"));
    assert_eq!(fs::read(&database.address).unwrap(), before);
}

#[test]
fn a_path_that_cannot_hold_a_file_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    assert!(Store::sqlite("").unwrap_err().to_string().contains("empty"));
    assert!(Store::sqlite(folder.path().join("missing/jobs.db")).unwrap_err().to_string().contains("missing/jobs.db"));
}
