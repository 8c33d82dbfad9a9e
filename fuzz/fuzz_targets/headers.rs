#![no_main]

use messaging_core::{Bytes, HeaderValue, Headers};

libfuzzer_sys::fuzz_target!(|block: &[u8]| {
    let headers = Headers::from_bytes(Bytes::copy_from_slice(block));
    let _ = (headers.get("a"), headers.get_str("a"), format!("{headers:?}"));
    let Ok(entries) = headers.decode() else { return };
    for (key, _) in &entries {
        let last = entries.iter().rev().find(|(other, _)| other == key).map(|(_, value)| value);
        assert_eq!(
            headers.get_str(key).map(HeaderValue::from).as_ref(),
            last.filter(|v| matches!(v, HeaderValue::String(_)))
        );
    }
    let mut changed = headers.clone();
    if changed.insert("a", "b").is_ok() {
        assert_eq!(changed.get_str("a"), Some("b"));
        assert_eq!(changed.decode().unwrap().len(), entries.iter().filter(|(key, _)| *key != "a").count() + 1);
    }
});
