/// What a serde error says, without the values that it quotes from the payload.
///
/// Only text that comes from the message's type is kept: the names of its fields and what it expected.
pub(crate) fn describe(error: &str) -> String {
    let field = |kind: &str| {
        let name = error.strip_prefix(kind)?.strip_prefix(" `")?.strip_suffix('`')?;
        (name.len() <= 128 && !name.contains(char::is_control)).then(|| format!("{kind} `{name}`"))
    };
    // What was found comes first, so the last ", expected" is the type's own.
    let mismatch = |kind: &str| {
        let (_, expected) = error.strip_prefix(kind)?.rsplit_once(", expected ")?;
        Some(format!("{kind}, expected {}", crate::scrub(expected)))
    };
    let fixed = ["unknown field", "unknown variant", "data did not match any variant", "key must be a string"];
    (["missing field", "duplicate field"].into_iter().find_map(field))
        .or_else(|| ["invalid type", "invalid value", "invalid length"].into_iter().find_map(mismatch))
        .or_else(|| fixed.into_iter().find(|kind| error.starts_with(kind)).map(str::to_owned))
        .unwrap_or_else(|| "a value was refused".to_owned())
}
