//! Text as people type it.

/// Leaves one space between fields, none inside a list or range such as `MON - WED, FRI`, and no leading zeros.
pub(super) fn tidy(text: &str) -> String {
    let mut tidy = String::with_capacity(text.len());
    let (mut last, mut after_space, mut leading_zero) = (None, false, false);
    for character in text.chars() {
        if character.is_whitespace() {
            after_space = true;
            continue;
        }
        // A space before `/` stays, as a Quartz field may start with one.
        let joined = matches!(last, None | Some(',' | '-' | '#' | '/')) || matches!(character, ',' | '-' | '#');
        let in_number = !after_space && last.is_some_and(|last: char| last.is_ascii_digit());
        if after_space && !joined {
            tidy.push(' ');
        } else if in_number && leading_zero && character.is_ascii_digit() {
            tidy.pop();
        }
        leading_zero = character == '0' && (leading_zero || !in_number);
        (last, after_space) = (Some(character), false);
        tidy.push(character);
    }
    tidy
}

/// What follows `prefix`, in whatever letter case.
pub(super) fn strip_prefix<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    text.split_at_checked(prefix.len()).filter(|(start, _)| start.eq_ignore_ascii_case(prefix)).map(|(_, rest)| rest)
}

/// What follows a leading `CRON_TZ=` or `TZ=`.
pub(crate) fn strip_zone_prefix(text: &str) -> Option<&str> {
    let rest = strip_prefix(text, "CRON_TZ").or_else(|| strip_prefix(text, "TZ"))?;
    rest.trim_start().strip_prefix('=').map(str::trim_start)
}

/// What follows a leading `@every`.
pub(crate) fn strip_every(text: &str) -> Option<&str> {
    strip_prefix(text, "@every").map(str::trim_start)
}
