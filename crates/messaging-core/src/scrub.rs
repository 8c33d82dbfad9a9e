const MAX_BYTES: usize = 2048;
const HIDDEN: &str = "***";

/// Makes failure text fit to store and show: at most 2 KiB, on one line, with passwords in URLs hidden.
pub fn scrub(text: &str) -> String {
    // Hiding comes first: a cut could remove the `@` by which a password is recognised.
    // It stops at the word that crosses the limit, so that a huge text costs no more than a long one.
    let (mut words, mut text) = (text.split_inclusive(char::is_whitespace), String::new());
    while let Some(word) = words.next().filter(|_| text.len() <= MAX_BYTES) {
        hide_in_word(word, &mut text);
    }
    let kept = if text.len() > MAX_BYTES { text.floor_char_boundary(MAX_BYTES - '…'.len_utf8()) } else { text.len() };
    let mut clean = text[..kept].replace(steers_display, " ");
    if kept < text.len() {
        clean.push('…');
    }
    clean
}

/// Whether `character` is a control character, a line separator or a mark that reorders text.
pub fn steers_display(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub(crate) fn hide_passwords(text: &str) -> String {
    let mut hidden = String::with_capacity(text.len());
    text.split_inclusive(char::is_whitespace).for_each(|word| hide_in_word(word, &mut hidden));
    hidden
}

fn hide_in_word(word: &str, out: &mut String) {
    let mut pieces = word.split_inclusive("://");
    hide_parameters(pieces.next().unwrap_or_default(), out);
    for after_scheme in pieces {
        // The last `@`, because passwords are often pasted in without percent-encoding.
        let credentials = after_scheme.rsplit_once('@').and_then(|(user, rest)| Some((user.split_once(':')?.0, rest)));
        match credentials {
            Some((user, rest)) => hide_parameters(&format!("{user}:{HIDDEN}@{rest}"), out),
            None => hide_parameters(after_scheme, out),
        }
    }
}

/// Copies `word`, hiding the value of each parameter whose name ends in `password`.
fn hide_parameters(word: &str, out: &mut String) {
    const NAME: &str = "password=";
    for parameter in word.split_inclusive(|c: char| c == '&' || c.is_whitespace()) {
        match parameter.to_ascii_lowercase().find(NAME) {
            Some(start) => {
                out.push_str(&parameter[..start + NAME.len()]);
                out.push_str(HIDDEN);
                out.extend(parameter.chars().next_back().filter(|&c| c == '&' || c.is_whitespace()));
            }
            None => out.push_str(parameter),
        }
    }
}
