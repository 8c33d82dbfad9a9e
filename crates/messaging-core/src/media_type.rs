//! Content types, compared without regard to case or parameters.

pub(crate) const JSON: &str = "application/json";

/// The type and subtype without parameters.
pub(crate) fn essence(content_type: &str) -> &str {
    content_type.split_once(';').map_or(content_type, |(essence, _)| essence).trim_ascii()
}

pub(crate) fn same(one: &str, other: &str) -> bool {
    essence(one).eq_ignore_ascii_case(essence(other))
}

pub(crate) fn strip_prefix_ignoring_case<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    text.split_at_checked(prefix.len()).filter(|(start, _)| start.eq_ignore_ascii_case(prefix)).map(|(_, rest)| rest)
}

/// Whether the subtype is `syntax` or ends in `+syntax`.
fn has_syntax(content_type: &str, syntax: &str) -> bool {
    essence(content_type).rsplit_once(['/', '+']).is_some_and(|(_, last)| last.eq_ignore_ascii_case(syntax))
}

pub(crate) fn is_json(content_type: &str) -> bool {
    content_type == JSON || has_syntax(content_type, "json")
}

pub(crate) fn is_xml(content_type: &str) -> bool {
    has_syntax(content_type, "xml")
}

#[cfg(feature = "protobuf")]
pub(crate) fn is_protobuf(content_type: &str) -> bool {
    has_syntax(content_type, "protobuf") || has_syntax(content_type, "x-protobuf")
}

/// Whether `content_type` is `type/subtype` with optional `; name=value` parameters, as RFC 2045 defines them.
pub(crate) fn is_valid(content_type: &str) -> bool {
    content_type == JSON || after_media_type(content_type).is_some_and(str::is_empty)
}

fn after_media_type(text: &str) -> Option<&str> {
    let mut rest = after_token(after_token(text)?.strip_prefix('/')?)?;
    while let Some(parameter) = rest.trim_start_matches(' ').strip_prefix(';') {
        let value = after_token(parameter.trim_start_matches(' '))?.strip_prefix('=')?;
        rest = value.strip_prefix('"').map_or_else(|| after_token(value), after_closing_quote)?;
    }
    Some(rest)
}

fn after_token(text: &str) -> Option<&str> {
    let rest = text.trim_start_matches(|c: char| c.is_ascii_graphic() && !r#"()<>@,;:\"/[]?="#.contains(c));
    (rest.len() < text.len()).then_some(rest)
}

fn after_closing_quote(text: &str) -> Option<&str> {
    let is_printable = |character: &char| matches!(character, ' '..='~');
    let mut characters = text.chars();
    loop {
        match characters.next().filter(is_printable)? {
            '"' => return Some(characters.as_str()),
            '\\' => _ = characters.next().filter(is_printable)?,
            _ => {}
        }
    }
}

/// Whether it has a `charset` parameter other than UTF-8.
pub(crate) fn names_other_charset(content_type: &str) -> bool {
    content_type.split(';').skip(1).any(|parameter| {
        strip_prefix_ignoring_case(parameter.trim_ascii(), "charset=")
            .is_some_and(|charset| !charset.trim_matches('"').eq_ignore_ascii_case("utf-8"))
    })
}

/// Whether data of this type is UTF-8 text, as far as its label tells.
pub(crate) fn is_text(content_type: &str) -> bool {
    (strip_prefix_ignoring_case(content_type, "text/").is_some() || is_xml(content_type))
        && !names_other_charset(content_type)
}
