use messaging_core::Timestamp;

/// Reads RFC 3339, a date (its start in UTC), or a length of time before now.
pub(crate) fn parse(text: &str) -> Result<Timestamp, &'static str> {
    let ago = || Timestamp::now().checked_sub(humantime::parse_duration(text).ok()?).ok();
    let exact = text.parse().or_else(|_| format!("{text}T00:00:00Z").parse());
    exact.ok().or_else(ago).ok_or("write a time like 2026-03-01T14:00:00Z, a date like 2026-03-01, or an age like 2h")
}
